//! Converts the columns in which releases up to 0.1.1 kept large numbers as text.
//!
//! SQLite cannot change a column's type. So the table is made again from its own stored definition, and gets back the
//! indexes and triggers that it had. Views and foreign keys refer to it by name, and are not touched.

use super::{Database, Error, SqlColumn};

const OLD: &str = "fuelcast_before_conversion";

impl Database {
    /// Makes `columns` numeric, and adds the column of each one's digits. It needs [`Self::begin_altering`].
    pub async fn convert_to_numbers(
        &mut self,
        table: &str,
        columns: &[&SqlColumn],
    ) -> Result<(), Error> {
        let select = "SELECT sql FROM sqlite_master WHERE tbl_name = $1 COLLATE NOCASE AND sql IS NOT NULL \
                      ORDER BY type <> 'table'";
        let definitions = self.query(select, [table.into()]).await?.concat();
        let unknown = || Error::unusable(format!("its table {table} is not as fuelcast made it"));
        let (create, attached) = definitions.split_first().ok_or_else(unknown)?;
        let create =
            columns.iter().try_fold(create.clone(), |create, it| numeric(&create, &it.name));
        let mut statements = vec![
            // Otherwise SQLite would make views and foreign keys follow the table to its passing name.
            "PRAGMA legacy_alter_table = ON".to_owned(),
            format!(r#"ALTER TABLE "{table}" RENAME TO {OLD}"#),
            "PRAGMA legacy_alter_table = OFF".to_owned(),
            create.ok_or_else(unknown)?,
        ];

        let stored = self.query("SELECT name FROM pragma_table_info($1)", [table.into()]).await?;
        let quoted = |name: &String| format!(r#""{}""#, name.replace('"', r#""""#));
        let mut names: Vec<String> = stored.concat().iter().map(quoted).collect();
        let mut values = names.clone();
        for SqlColumn { name, digits, .. } in columns {
            if let Some(digits) = digits {
                statements.push(format!(r#"ALTER TABLE "{table}" ADD COLUMN "{digits}" TEXT"#));
                names.push(quoted(digits));
                values.push(quoted(name));
            }
        }
        // The new columns' types convert the values.
        let (names, values) = (names.join(", "), values.join(", "));
        statements.push(format!(r#"INSERT INTO "{table}" ({names}) SELECT {values} FROM {OLD}"#));
        statements.push(format!("DROP TABLE {OLD}"));
        for statement in statements.iter().chain(attached) {
            self.execute(statement, []).await?;
        }
        Ok(())
    }
}

/// A table's definition with `NUMERIC` as the type of a column that had `TEXT` or none.
fn numeric(create: &str, column: &str) -> Option<String> {
    let (head, columns) = create.split_once('(')?;
    let (before, after) = columns.split_once(&format!(r#""{column}""#))?;
    let after = after.trim_start();
    let after = after.strip_prefix("TEXT").unwrap_or(after);
    Some(format!(r#"{head}({before}"{column}" NUMERIC{after}"#))
}
