//! `fuelcast schema check`.

use std::path::{Path, PathBuf};

use anyhow::bail;
use serde_json::json;

use crate::app::{Deployment, Settings};
use crate::cli::output;
use crate::ops::schemas::{Finding, check_file, check_registered};
use crate::util::text::printable;

const USUAL_FOLDER: &str = "schemas";

pub async fn check(
    settings: Settings,
    dir: Option<PathBuf>,
    write: bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let folder =
        dir.or_else(|| (write || Path::new(USUAL_FOLDER).is_dir()).then(|| USUAL_FOLDER.into()));
    let (version, streams, mut findings) =
        (settings.api_version, settings.streams.clone(), Vec::new());
    if let Some(folder) = &folder {
        for stream in &streams {
            findings.push(check_file(
                stream,
                &folder.join(version.to_string()).join(format!("{}.json", stream.name)),
                write,
            )?);
        }
    }
    if folder.is_none() || settings.source.is_set("NATS_URL") {
        let registry = Deployment::open(settings).await?.registry();
        for stream in &streams {
            findings.push(check_registered(stream, &registry, version).await?);
        }
    }

    let failed = findings.iter().filter(|finding| !finding.ok).count();
    output::report(
        as_json,
        &json!({ "ok": failed == 0, "version": version, "streams": findings }),
        || {
            let row = |found: &Finding| {
                let verdict = format!(
                    "{}: {}",
                    if found.ok { "ok" } else { "REFUSED" },
                    printable(&found.verdict)
                );
                [
                    found.stream.to_owned(),
                    found.revision.to_string(),
                    printable(&found.against),
                    verdict,
                ]
            };
            output::table(["stream", "revision", "against", "verdict"], findings.iter().map(row))
                .concat()
        },
    )?;
    if failed > 0 {
        bail!("{failed} of this build's schemas do not pass under API version {version}");
    }
    Ok(())
}
