//! The sources of blocks beside the node, from the settings.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::OnceCell;
use url::Url;

use super::settings::HistoryPlace;
use super::{Archives, Deployment, Settings};
use crate::archive::{DirectReader, Location};
use crate::batches::Source;
use crate::chain::{BlockSource, BlockSources, Node};
use crate::client::Options;
use crate::layout::{ApiVersion, Buckets, Pattern, VersionStatus};
use crate::reader::{Migrator, StoreError, StreamReader};
use crate::rebuild::{ArchivedRecords, OpenSources, PARTS, PublishedRecords, Rebuilder, Records};
use crate::streams::StreamDef;
use crate::util::urls;

/// The name and the records of a place in `HISTORY_URL`.
type Place = (String, Arc<dyn Records>);

/// The deployment's own records in each of its API versions, and then the places in `HISTORY_URL`.
pub async fn all(
    deployment: &Deployment,
    node: &Arc<dyn Node>,
) -> Result<BlockSources, StoreError> {
    let (own, mut sources) = (deployment.settings.api_version, Vec::<Arc<dyn BlockSource>>::new());
    let others = deployment.registry().all().await?.into_iter().rev();
    let others = others.filter(|it| it.version != own && it.status != VersionStatus::Retired);
    for version in [own].into_iter().chain(others.map(|other| other.version)) {
        let name = match version == own {
            true => "this deployment".into(),
            false => format!("this deployment's API version {version}"),
        };
        sources.push(Arc::new(Rebuilder::own(
            name,
            own_records(deployment, version),
            node.clone(),
        )));
    }
    let own_blocks = Arc::new(deployment.registry().reader(own, PARTS[0].name));
    for (name, records) in history(&deployment.settings, Some(own_blocks))? {
        let own = Some(own_records(deployment, own) as _);
        sources.push(Arc::new(Rebuilder::history(name, records, own, node.clone())));
    }
    Ok(BlockSources::new(sources))
}

/// With no keys for the archive's store, archived records are asked of the service.
fn own_records(deployment: &Deployment, version: ApiVersion) -> Arc<PublishedRecords> {
    let (registry, archives) = (deployment.registry(), deployment.archives().ok().flatten());
    let source = |stream: &StreamDef| {
        let reader: Arc<dyn StreamReader> = Arc::new(registry.reader(version, stream.name));
        let mut source = Source::unfiltered(reader.clone(), stream.order);
        source.migrator =
            Some(Migrator::new(reader.clone(), stream.revision, stream.schema).into());
        if let Some(archives) = &archives {
            let archive = archives.of(&registry.buckets_of(version), *stream);
            source.archive = Some(Arc::new(DirectReader { archive, reader }));
        }
        source
    };
    let all: Vec<Source> = PARTS.iter().map(source).collect();
    let open: OpenSources = Box::new(move |streams| {
        // Each read gets sources that remember nothing of the buckets' sequences.
        let fresh = all.iter().take(streams.len()).map(|it| it.with_pattern(Pattern::default()));
        std::future::ready(Ok(fresh.collect())).boxed()
    });
    Arc::new(PublishedRecords { open, other_than: None })
}

/// It contacts no server.
pub fn history(
    settings: &Settings,
    own_blocks: Option<Arc<dyn StreamReader>>,
) -> Result<Vec<Place>, StoreError> {
    let mut places: Vec<Place> = Vec::new();
    for (number, place) in (1..).zip(&settings.history) {
        let (mut name, records) = match place {
            HistoryPlace::Service(url) => {
                (urls::without_secrets(url), of_service(url.clone(), own_blocks.clone()))
            }
            HistoryPlace::Archive(location) => of_archive(number, location, settings)?,
        };
        if places.iter().any(|(other, _)| *other == name) {
            name = format!("{name} (entry {number})");
        }
        places.push((name, records));
    }
    Ok(places)
}

fn of_service(url: Url, other_than: Option<Arc<dyn StreamReader>>) -> Arc<dyn Records> {
    let client = Arc::new(OnceCell::new());
    let open: OpenSources = Box::new(move |streams| {
        let (client, url) = (client.clone(), url.clone());
        Box::pin(async move {
            // Nothing of the environment goes to a stranger, and the feed does the trying again.
            let options = Options::without_environment().patience(Duration::ZERO);
            let client = client.get_or_try_init(|| options.connect_to_service(&url)).await?;
            Ok(streams
                .iter()
                .map(|it| client.source(it.name, Pattern::default(), it.order))
                .collect())
        })
    });
    Arc::new(PublishedRecords { open, other_than })
}

/// Its folders are named as this deployment's are, or as the defaults have it.
fn of_archive(
    number: usize,
    location: &Location,
    settings: &Settings,
) -> Result<Place, StoreError> {
    if settings.archive.as_ref().is_some_and(|own| own.is_same_place(location)) {
        return Err(StoreError::unusable(
            "HISTORY_URL names this deployment's own archive. That needs no setting, and no stream can correct itself from it",
        ));
    }
    // A URL that lacks its scheme is taken for a folder, and may have a password. So the error does not repeat it.
    if matches!(location, Location::Folder(folder) if !folder.is_dir()) {
        return Err(StoreError::unusable(format!(
            "entry {number} of HISTORY_URL is neither a folder that exists nor a URL that starts with http://, https:// or s3://"
        )));
    }
    let archives = Archives::at(location, settings).map_err(|error| {
        StoreError::unusable(error.to_string().replacen("ARCHIVE_URL", "HISTORY_URL", 1))
    })?;
    let mut names = Vec::new();
    for prefix in [&*settings.bucket_prefix, Buckets::DEFAULT_PREFIX] {
        for version in [settings.api_version, ApiVersion::CURRENT] {
            let buckets = Buckets { prefix: prefix.into(), version };
            names.extend((!names.contains(&buckets)).then_some(buckets));
        }
    }
    let folders = |buckets| PARTS.iter().map(|stream| archives.of(buckets, *stream)).collect();
    Ok((archives.name(), Arc::new(ArchivedRecords::new(names.iter().map(folders).collect()))))
}
