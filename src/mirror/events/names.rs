//! Makes names for SQL of an ABI's names, which may be long, reserved or alike. No IO.

use heck::ToSnakeCase;

use crate::mirror::columns::{UTXO_ID, numbered};
use crate::mirror::table::AS_NUMBER;
use crate::streams;

/// PostgreSQL cuts a name at 63 bytes. This leaves room for `event_`, a number and [`AS_NUMBER`].
const MAX_BYTES: usize = 47;

/// Every table of PostgreSQL has these.
const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

/// Every table of SQLite has its row's number under these names.
pub const SQLITE_COLUMNS: &[&str] = &["oid", "rowid"];

/// It has only letters, digits and `_`.
fn in_snake_case(words: &str) -> String {
    let mut name = words.to_snake_case();
    name.truncate(name.floor_char_boundary(MAX_BYTES));
    if name.is_empty() { "unnamed".into() } else { name }
}

/// A reserved name gets `event_` before it, and one that is taken a number after it.
fn free(
    name: String,
    is_reserved: impl Fn(&str) -> bool,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let name = if is_reserved(&name) { format!("event_{name}") } else { name };
    numbered(&name, is_taken)
}

pub fn table(event: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let is_reserved = |name: &str| {
        let is_of = |stream: &streams::StreamDef| {
            let index = name.strip_prefix(stream.name).and_then(|rest| rest.strip_prefix('_'));
            name == stream.name
                || index.is_some_and(|of| {
                    ["pkey", UTXO_ID].contains(&of) || stream.tokens.contains(&of)
                })
        };
        streams::ALL.iter().any(is_of)
            || name == super::UNDECODED
            || ["fuelcast_", "pg_", "pragma_", "sqlite_"]
                .iter()
                .any(|start| name.starts_with(start))
    };
    free(in_snake_case(event), is_reserved, is_taken)
}

/// `common` are the columns that every table of events has in this database, and `present` the table's others.
pub fn column(words: &str, common: &[&str], present: &[&str]) -> String {
    let is_beside = |one: &str, other: &str| one.strip_suffix(AS_NUMBER) == Some(other);
    free(
        in_snake_case(words),
        |name| common.contains(&name) || SYSTEM_COLUMNS.contains(&name),
        |name| {
            let clashes = |it: &&str| *it == name || is_beside(it, name) || is_beside(name, it);
            present.iter().chain(common).any(clashes)
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_never_takes_a_name_that_is_reserved_or_in_use() {
        let named = |event: &str| table(event, |name| name == "taken");
        for (event, name) in [
            ("SwapEvent", "swap_event"),
            ("SRC20Event", "src20_event"),
            ("a::Pair<u64,b256>", "a_pair_u64_b256"),
            ("Logs", "event_logs"),
            ("LogsHeight", "event_logs_height"),
            ("LogsCleared", "logs_cleared"),
            ("UndecodedLogs", "event_undecoded_logs"),
            ("SqliteMaster", "event_sqlite_master"),
            ("x\"; DROP TABLE y; --", "x_drop_table_y"),
            ("()", "unnamed"),
            ("Taken", "taken_2"),
        ] {
            assert_eq!(named(event), name);
        }
        assert_eq!(named(&"é".repeat(99)), "é".repeat(23));
    }

    #[test]
    fn nor_does_a_column() {
        let named = |words| column(words, &["height"], &["amount", "fee_num", "event_height"]);
        let names = ["order", "xmin", "Amount", "amount_num", "fee", "height"].map(named);
        assert_eq!(
            names,
            ["order", "event_xmin", "amount_2", "amount_num_2", "fee_2", "event_height_2"]
        );
    }
}
