//! `fuelcast verify`.

use std::process::ExitCode;

use futures::future::try_join_all;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{keys, output};
use crate::app::Deployment;
use crate::chain::checks::Signers;
use crate::ops::verify::{Checked, Offline, Report, Verification};
use crate::streams::{self, StreamDef};
use crate::values::Height;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The streams to check [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// The first height [default: the stream's first]
    #[arg(long, value_name = "HEIGHT")]
    from: Option<Height>,
    /// The last height [default: the stream's checkpoint]
    #[arg(long, value_name = "HEIGHT")]
    to: Option<Height>,
    /// Mend what is found with a `put` job, then check again
    #[arg(long)]
    repair: bool,
    /// Check the records against the stored headers and their signatures, with no node
    #[arg(long, conflicts_with = "repair")]
    offline: bool,
    /// With --offline: the ids that the chain has had, in the place of the stored one
    #[arg(long, value_name = "ID", requires = "offline", value_delimiter = ',')]
    chain_id: Vec<u64>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// It may share a machine with the publisher, so it gives way.
pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    crate::app::background()?.spawn(verify(args)).await?
}

async fn verify(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let settings = super::settings()?;
    if !args.offline {
        settings.require_node()?;
    }
    let deployment = Deployment::open(settings).await?;
    let wanted = keys::chosen(&args.streams, &deployment.settings.streams);
    let (proof, reports) = match args.offline {
        false => (None, against_node(&deployment, &wanted, &args).await?),
        true => {
            let offline = Offline {
                wanted: wanted.iter().map(|stream| stream.name).collect(),
                from: args.from,
                to: args.to,
                signers: match deployment.settings.block_signers.clone() {
                    Signers::Unset => deployment.signers().for_audit().await?,
                    set => set,
                },
                chain_ids: args.chain_id.clone(),
            };
            let checked = |stream: &StreamDef| {
                let (reader, archive) = (deployment.store(stream), deployment.archive(*stream)?);
                anyhow::Ok(Checked { stream: *stream, reader, archive })
            };
            let all = streams::ALL.iter().map(checked).collect::<Result<_, _>>()?;
            let found = offline.run(all, output::progress("hashes", "blocks")).await?;
            let (proof, reports) = found.ok_or_else(|| deployment.nothing_published("blocks"))?;
            (Some(proof), reports)
        }
    };

    let is_unstarted = |name: &&str| reports.iter().all(|report| report.stream != *name);
    let unstarted: Vec<_> = wanted.iter().map(|stream| stream.name).filter(is_unstarted).collect();
    if let Some(stream) =
        unstarted.first().filter(|_| reports.is_empty() || !args.streams.is_empty())
    {
        return Err(deployment.nothing_published(stream));
    }

    let is_proved = proof.iter().all(|it| it.failed.is_empty());
    let ok = is_proved && reports.iter().all(|report| report.ok);
    if args.json {
        let mut all = json!({ "ok": ok, "streams": reports, "unpublished": unstarted });
        proof.inspect(|proof| all["hashes"] = json!(proof));
        super::print(format_args!("{all}\n"))?;
    } else {
        proof.iter().try_for_each(super::print)?;
        reports.iter().try_for_each(super::print)?;
        unstarted
            .iter()
            .try_for_each(|stream| super::print(format_args!("{stream:<12} has no block yet\n")))?;
    }
    let has_faults =
        !is_proved || reports.iter().any(|report| !report.ok && !report.is_only_incomplete());
    if !has_faults && let Some(partly) = reports.iter().find(|it| it.is_only_incomplete()) {
        anyhow::bail!(
            "{} could be checked only in part: {}",
            partly.stream,
            partly.tally.unchecked.why
        );
    }
    Ok(ExitCode::from(u8::from(!ok)))
}

/// A report for each stream that has a block.
async fn against_node(
    deployment: &Deployment,
    wanted: &[StreamDef],
    args: &Args,
) -> anyhow::Result<Vec<Report>> {
    let feed = deployment.feed().await?;
    let (stop, mut tasks) = (super::stop_on_signal()?, Vec::new());
    for stream in wanted {
        let (standby, name) = (deployment.standby(*stream, feed.clone(), &stop)?, stream.name);
        let verification =
            Verification { standby, from: args.from, to: args.to, repairs: args.repair };
        let run = verification.run(
            move || output::progress(name, "blocks"),
            move || output::spinner(name, "repairing"),
        );
        tasks.push(AbortOnDropHandle::new(tokio::spawn(run)));
    }
    let reports = try_join_all(tasks).await?.into_iter().filter_map(Result::transpose);
    Ok(reports.collect::<Result<_, _>>()?)
}
