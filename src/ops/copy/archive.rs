//! Carries a stream's archive over to a new version. A file is rewritten only if its records must change.
//!
//! The new version has no state yet, so this commits to the store alone, as a head that the stream then adopts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::converter::Converter;
use super::{Copy, Error};
use crate::archive::{Archive, FileBuilder, Manifest};
use crate::batches::{RawRecord, View};
use crate::layout::{ArchiveState, Catalog, DataFile, Formats, Head, LastPublished, SchemaHistory};
use crate::republisher::archiver::claim;
use crate::streams::Encoded;

/// How much work an interruption may cost.
const COMMIT_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub copied: u64,
    pub rewritten: u64,
}

impl Copy {
    /// Goes on until it has all that the source has archived. Returns the source as it then is, and the new head.
    pub(super) async fn copy_archive(
        &self,
        [source, target]: &[Arc<Archive>; 2],
        mut view: View,
        converter: &Converter,
        report: &mut super::Report,
    ) -> Result<(View, Head), Error> {
        let chain_id = view.published().chain_id;
        let (owner, earlier) = claim(target, &*self.target, &self.policy, None, chain_id).await?;
        let contents = earlier.map(|head| head.archive.contents).unwrap_or_default();
        let (mut catalog, mut serial) =
            (Catalog::clone(&*target.catalog(&contents).await?), contents.serial);
        let (mut committed_at, counts) = (Instant::now(), report.archive.insert(Report::default()));
        loop {
            let published = view.published().clone();
            let state = published.archive.clone().unwrap_or_default();
            let (theirs, served) = (source.catalog(&state.contents).await?, state.served());
            let is_wanted =
                |file: &&DataFile| file.to < published.first_block && served.covers(file.heights());
            let wanted: BTreeMap<&str, &DataFile> =
                theirs.files.iter().filter(is_wanted).map(|file| (&*file.path, file)).collect();
            // The source may have corrected or merged files since they were copied. A copy has its source's path.
            catalog.files.retain(|own| wanted.contains_key(&*own.path));
            let mut has_copied = false;
            for file in wanted.into_values() {
                if catalog.file_at(file.from).is_some() {
                    continue;
                }
                let own = if file.schema_revisions.iter().all(|revision| converter.keeps(*revision))
                {
                    counts.copied += 1;
                    target.copy_from(source, &file.path).await.map(|()| file.clone())?
                } else {
                    counts.rewritten += 1;
                    self.rewrite(source, target, file, converter, &mut report.unreadable).await?
                };
                has_copied |= catalog.replace(&[], own);
                // Until the index is copied too, a publisher would make it from the rows.
                catalog.unindexed.add(file.heights());
                if committed_at.elapsed() > COMMIT_INTERVAL {
                    serial += 1;
                    Self::store_head(target, &owner, &mut catalog, serial, &published).await?;
                    committed_at = Instant::now();
                }
            }
            // Keys never change, so neither does the index.
            let there: BTreeSet<String> =
                target.list("index/").await?.into_iter().map(|file| file.path).collect();
            // The newest first, since the source soon merges those away.
            for part in theirs
                .index
                .iter()
                .rev()
                .flat_map(|segment| &segment.parts)
                .filter(|part| !there.contains(&part.path))
            {
                target.copy_from(source, &part.path).await?;
            }
            (catalog.index, catalog.unindexed) = (theirs.index.clone(), theirs.unindexed.clone());
            match self.source.view().await? {
                Some(newer) if has_copied || newer.published().archive != published.archive => {
                    view = newer
                }
                _ => {
                    return Ok((
                        view,
                        Self::store_head(target, &owner, &mut catalog, serial + 1, &published)
                            .await?,
                    ));
                }
            }
        }
    }

    async fn rewrite(
        &self,
        source: &Archive,
        target: &Archive,
        file: &DataFile,
        converter: &Converter,
        unreadable: &mut u64,
    ) -> Result<DataFile, Error> {
        let (mut old, mut new) =
            (source.open(file).await?, FileBuilder::new(&self.stream, file.from)?);
        for height in file.from..=file.to {
            let records = old.records(height).await?;
            let count = records.len();
            let converted = records
                .into_iter()
                .filter_map(|(key, value)| converter.convert(RawRecord::new(key, value)));
            let converted: Vec<_> = converted.map(Encoded::into_whole).collect();
            *unreadable += (count - converted.len()) as u64;
            new.add_block(old.id(height), &converted, false)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(new.store_as(target, file.path.clone()).await?.file)
    }

    async fn store_head(
        target: &Archive,
        owner: &str,
        catalog: &mut Catalog,
        serial: u64,
        source: &LastPublished,
    ) -> Result<Head, Error> {
        let mut archive = ArchiveState::default();
        (archive.owner, archive.start) = (owner.to_owned(), source.lowest_block());
        archive.contents = target.store_catalog(catalog.clone(), serial).await?;
        let head = Head {
            formats: Formats::WITH_ARCHIVE,
            chain_id: source.chain_id,
            generation: String::new(),
            counters: source.counters,
            archive,
            from_history: source.from_history.clone(),
            schemas: SchemaHistory::default(),
        };
        target.store_head(&head, 0).await?;
        target.store_manifest(&Manifest::of(catalog, &head.archive)).await?;
        catalog.sublists.clone_from(&target.catalog(&head.archive.contents).await?.sublists);
        Ok(head)
    }
}
