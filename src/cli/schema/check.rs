//! `fuelcast schema check`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::json;

use crate::cli::{Deployment, output};
use crate::config::Settings;
use crate::streams::StreamDef;
use crate::text::printable;
use crate::versions::{Comparison, History, Schema};

const USUAL_FOLDER: &str = "schemas";

/// Far above the history that one NATS value can hold.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Serialize)]
struct Finding {
    stream: &'static str,
    revision: u32,
    /// A file, or the versions bucket.
    against: String,
    ok: bool,
    verdict: String,
}

pub async fn check(
    settings: Settings,
    dir: Option<PathBuf>,
    write: bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let folder =
        dir.or_else(|| (write || Path::new(USUAL_FOLDER).is_dir()).then(|| USUAL_FOLDER.into()));
    let (version, streams, mut findings) =
        (settings.buckets.version, settings.streams.clone(), Vec::new());
    if let Some(folder) = &folder {
        for stream in &streams {
            findings.push(against_file(
                stream,
                &folder.join(version.to_string()).join(format!("{}.json", stream.name)),
                write,
            )?);
        }
    }
    if folder.is_none() || settings.source.is_set("NATS_URL") {
        let deployment = Deployment::open(settings).await?;
        for stream in &streams {
            let (history, schema) =
                (History::read(&*deployment.store(stream)).await?.1, (stream.schema)());
            let verdict = match history.allows(&schema) {
                Ok(()) if history.get(schema.revision).is_some() => Ok("is registered".into()),
                Ok(()) => Ok(format!("would be registered{}", news(&history, &schema))),
                Err(refusal) => Err(refusal.to_string()),
            };
            findings.push(Finding::new(
                stream,
                deployment.registry().bucket().name().to_owned(),
                verdict,
            ));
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

impl Finding {
    fn new(stream: &StreamDef, against: String, verdict: Result<String, String>) -> Self {
        let (ok, verdict) = (verdict.is_ok(), verdict.unwrap_or_else(|refusal| refusal));
        Self { stream: stream.name, revision: stream.revision, against, ok, verdict }
    }
}

fn news(history: &History, schema: &Schema) -> String {
    let changes = history
        .schemas()
        .last()
        .map(|last| Comparison::of(last, schema).changes)
        .unwrap_or_default();
    if changes.is_empty() { String::new() } else { format!(" ({})", changes.join("; ")) }
}

fn against_file(stream: &StreamDef, path: &Path, write: bool) -> anyhow::Result<Finding> {
    let before = read(path).with_context(|| format!("{} holds no schemas", path.display()))?;
    let (mut history, schema) = (before.clone(), (stream.schema)());
    let verdict = match history.admit(&schema) {
        Err(refusal) => Err(refusal.to_string()),
        Ok(()) if history == before => Ok("is committed".into()),
        Ok(()) if write => {
            let text = serde_json::to_string_pretty(&history)? + "\n";
            let written = path
                .parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| std::fs::write(path, text));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            Ok(format!("is added{}", news(&before, &schema)))
        }
        Ok(()) => Err(format!(
            "is allowed{}, but not committed. Run `fuelcast schema check --write`",
            news(&before, &schema)
        )),
    };
    Ok(Finding::new(stream, path.display().to_string(), verdict))
}

fn read(path: &Path) -> anyhow::Result<History> {
    match std::fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(History::default()),
        Ok(file) if !file.is_file() || file.len() > MAX_FILE_BYTES => {
            bail!("it is no file of up to 16 MiB")
        }
        _ => {
            Ok(serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
        }
    }
}
