//! Gives the PostgreSQL tables of earlier releases today's primary key and indexes.
//!
//! That takes hours for a billion rows. So it has a connection of its own, while the mirror goes on writing and its
//! users go on reading. No row is rewritten, and an index is dropped only after those that replace it are whole.
//! The table has a primary key at every moment, and after a kill the next run goes on from what the catalog shows.

use tracing::{info, warn};

use super::{IndexChanges, PrimaryKey};
use crate::mirror::table::Table;
use crate::mirror::{Database, DatabaseUrl, Error};

/// The name of a constraint that exists only while the primary key changes.
const NO_NULLS: &str = "fuelcast_no_nulls";

/// A table works with the indexes that it has, so a failure only puts its upgrade off.
pub async fn upgrade_in_background(location: DatabaseUrl, tables: Vec<IndexChanges>) {
    let location = &location;
    for IndexChanges { table, .. } in &tables {
        info!("{}: replacing the indexes of an earlier release, while it stays in use", table.name);
        match upgrade(location, table).await {
            Ok(()) => info!("{}: its indexes are replaced", table.name),
            Err(error) => {
                warn!(
                    "{} keeps indexes of an earlier release until the mirror starts again: {error}",
                    table.name
                );
                // If this fails too, the next run drops them.
                let _ = drop_invalid_indexes(location, table).await;
            }
        }
    }
}

async fn upgrade(location: &DatabaseUrl, table: &Table) -> Result<(), Error> {
    let mut database = Database::connect(location).await?;
    let changes = table.index_changes(&mut database).await?;
    apply_concurrently(&mut database, &changes).await?;
    if changes.primary_key == PrimaryKey::Outdated {
        change_primary_key(&mut database, table).await?;
        let changes = table.index_changes(&mut database).await?;
        apply_concurrently(&mut database, &changes).await?;
    }
    database.close().await
}

async fn drop_invalid_indexes(location: &DatabaseUrl, table: &Table) -> Result<(), Error> {
    let mut database = Database::connect(location).await?;
    let changes = table.index_changes(&mut database).await?;
    drop_concurrently(&mut database, &changes.invalid).await?;
    database.close().await
}

async fn apply_concurrently(database: &mut Database, changes: &IndexChanges) -> Result<(), Error> {
    drop_concurrently(database, &changes.invalid).await?;
    for index in &changes.missing {
        database.run(&index.statement(&changes.table.name, "CONCURRENTLY")).await?;
    }
    drop_concurrently(database, &changes.outdated).await
}

async fn drop_concurrently(database: &mut Database, indexes: &[String]) -> Result<(), Error> {
    for name in indexes {
        database.run(&format!(r#"DROP INDEX CONCURRENTLY IF EXISTS "{name}""#)).await?;
    }
    Ok(())
}

/// A primary key's columns must be `NOT NULL`. PostgreSQL would check that by reading the table while all others are
/// locked out, unless a constraint proves it. A constraint can be validated while the table is in use.
async fn change_primary_key(database: &mut Database, table: &Table) -> Result<(), Error> {
    let alter = format!(r#"ALTER TABLE "{}""#, table.name);
    let each = |clause: fn(&&str) -> String| table.place.iter().map(clause).collect::<Vec<_>>();
    let check = each(|column| format!(r#""{column}" IS NOT NULL"#)).join(" AND ");
    let drop_check = format!("{alter} DROP CONSTRAINT IF EXISTS {NO_NULLS}");
    let add_check = format!("{alter} ADD CONSTRAINT {NO_NULLS} CHECK ({check}) NOT VALID");
    database.run_between_queries(&table.name, &[&drop_check, &add_check]).await?;
    database.run(&format!("{alter} VALIDATE CONSTRAINT {NO_NULLS}")).await?;

    // The user may have come to rely on the old key since the upgrade began.
    let Some(old) = database.constraint_on_key(&table.name).await?.filter(|it| !it.is_relied_on)
    else {
        return database.run_between_queries(&table.name, &[&drop_check]).await;
    };
    let not_null = each(|column| format!(r#"ALTER "{column}" SET NOT NULL"#)).join(", ");
    let (name, index) = (old.quoted_name, table.index_on_place().name);
    let statements = [
        &*format!("{alter} {not_null}"),
        &format!("{alter} DROP CONSTRAINT {name}"),
        &format!(r#"{alter} ADD CONSTRAINT {name} PRIMARY KEY USING INDEX "{index}""#),
        &drop_check,
    ];
    database.run_between_queries(&table.name, &statements).await
}
