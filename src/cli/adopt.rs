//! `fuelcast archive adopt`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;

use super::output;
use crate::app::{Archives, Deployment};
use crate::republisher::archiver::Adoption;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let deployment = Deployment::open(super::settings()?).await?;
    let (settings, archives) =
        (&deployment.settings, deployment.archives()?.context(Archives::NOT_SET)?);
    if !args.yes {
        let folder = |stream: &_| archives.of(&settings.buckets(), *stream).name();
        let folders: Vec<String> = settings.streams.iter().map(folder).collect();
        let what = format!(
            "This gives {} to the deployment at NATS_URL. Another deployment that has written there can no longer do so",
            folders.join(", ")
        );
        output::confirm(&what, "adopt").await?;
    }
    let spinner = output::spinner("archive", "asking whether its writer still runs");
    let streams: BTreeMap<&str, Adoption> =
        deployment.adopt_archives().await?.into_iter().collect();
    spinner.finish_and_clear();
    ensure!(
        streams.values().any(|adoption| *adoption != Adoption::NoArchive),
        "ARCHIVE_URL holds no {}. Check it, API_VERSION and BUCKET_PREFIX",
        settings.buckets().data("*")
    );
    let line = |(stream, adoption): (&&str, &Adoption)| match adoption {
        Adoption::NoArchive => format!("{stream:<12} has no archive there\n"),
        Adoption::OwnAlready => format!("{stream:<12} is this deployment's already\n"),
        Adoption::Adopted => format!("{stream:<12} is adopted\n"),
    };
    output::report(args.json, &json!({ "streams": streams }), || {
        streams.iter().map(line).collect()
    })?;
    Ok(ExitCode::SUCCESS)
}
