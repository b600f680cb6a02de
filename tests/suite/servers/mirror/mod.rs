//! `fuelcast mirror`. Each case runs on SQLite, and on PostgreSQL among the slow suites.

mod changing;
mod connecting;
mod events;
mod export;
mod following;
mod indexes;
mod lists;
mod numbers;
mod refusals;
mod together;

use crate::support::postgres::Postgres;
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::sql::Sql;

/// Makes databases of one kind.
pub struct Engine {
    postgres: Option<Postgres>,
    folder: tempfile::TempDir,
}

impl Engine {
    fn new(postgres: Option<Postgres>) -> Self {
        Self { postgres, folder: tempfile::tempdir().unwrap() }
    }

    async fn database(&self, name: &str) -> Sql {
        Sql(match &self.postgres {
            Some(postgres) => postgres.database(name).await,
            None => format!("sqlite://{}/{name}.db", self.folder.path().display()),
        })
    }

    /// A mirror of the rig's streams up to the node's tip, made in one go.
    async fn mirrored(&self, name: &str, rig: &Rig, args: &[&str]) -> Sql {
        let sql = self.database(name).await;
        rig.json(&[&["mirror", &sql.0, "--to", &rig.node.tip().to_string()], args].concat()).await;
        sql
    }
}

fn mirror(rig: &Rig, sql: &Sql) -> Process {
    rig.start(&["mirror", &sql.0], &[])
}

macro_rules! on_both {
    ($($module:ident::$case:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $case() {
                super::$module::$case(super::Engine::new(None)).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: scripts/test --all"]
            async fn $case() {
                super::$module::$case(super::Engine::new(Some(super::Postgres::start().await))).await;
            }
        )*}
    };
}

on_both!(
    changing::a_wider_filter_is_filled_in_through_a_kill_and_a_reorg,
    changing::a_start_that_was_beyond_the_tip_can_be_lowered,
    changing::tables_move_to_a_newer_api_version_with_their_rows,
    changing::a_move_reads_again_only_what_the_newer_version_has_corrected,
    events::events_span_the_archive_and_are_right_after_a_reorg,
    events::no_digit_is_lost_and_any_name_is_a_name,
    events::a_new_event_or_contract_is_filled_in_and_decoded_rows_are_never_dropped,
    following::every_field_of_every_record_has_its_column,
    following::after_kills_republishes_and_a_reorg_it_equals_a_fresh_mirror,
    following::a_withdrawn_range_is_not_complete,
    following::a_new_revision_alters_the_table_while_it_runs,
    following::a_strangers_values_stay_data,
    following::a_database_that_is_away_is_retried,
    following::expired_blocks_are_skipped_only_on_request,
    events::odd_types_and_names_are_mirrored_into_a_database_that_is_replicated,
    events::an_abis_events_are_taken_from_any_contract_on_request,
    indexes::a_stray_key_in_a_records_place_stops_nothing,
    indexes::indexes_come_last_also_after_a_kill_and_a_reorg,
    indexes::keys_ids_heights_and_rare_kinds_are_found_by_an_index,
    lists::a_running_mirror_follows_its_file_and_still_corrects_removed_values,
    lists::a_list_can_change_again_after_a_kill_in_the_middle_of_its_fill,
    lists::a_dex_follows_its_file_of_pools,
    numbers::an_older_releases_split_column_is_joined_and_its_lost_memo_decoded,
    numbers::an_upgrade_widens_a_column_or_is_refused_with_a_way_on,
    numbers::the_manuals_unspent_coins_and_balances_are_right,
    together::a_stream_that_holds_others_back_is_named_and_they_are_still_corrected,
    together::every_snapshot_has_all_tables_at_one_height,
    together::tables_are_first_brought_level_and_say_why_they_are_behind,
    refusals::a_new_table_on_a_part_of_the_chain_needs_a_start,
    refusals::another_source_request_or_mirror_changes_nothing,
    refusals::a_database_that_cannot_be_used_is_left_as_it_was,
);
