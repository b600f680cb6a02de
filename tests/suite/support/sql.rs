//! A mirror's database as a DApp sees it, with none of fuelcast's own SQL.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use crate::support::until_true;

/// A database's URL.
pub struct Sql(pub String);

impl Sql {
    pub fn is_postgres(&self) -> bool {
        self.0.starts_with("postgres")
    }

    /// The first column, which must be text.
    pub async fn try_query(&self, query: &str) -> sqlx::Result<Vec<String>> {
        let query = AssertSqlSafe(query);
        match self.is_postgres() {
            true => {
                sqlx::query_scalar(query)
                    .fetch_all(&mut PgConnection::connect(&self.0).await?)
                    .await
            }
            false => {
                let mut connection =
                    SqliteConnection::connect(&format!("{}?mode=rwc", self.0)).await?;
                let rows = sqlx::query_scalar(query).fetch_all(&mut connection).await;
                connection.close().await.and(rows)
            }
        }
    }

    pub async fn query(&self, query: &str) -> Vec<String> {
        self.try_query(query).await.unwrap()
    }

    /// The statements that make a table's indexes, by their names. SQLite has none for a primary key.
    pub async fn indexes(&self, table: &str) -> Vec<String> {
        self.query(&match self.is_postgres() {
            true => format!("SELECT indexdef FROM pg_indexes WHERE tablename = '{table}' ORDER BY indexname"),
            false => format!(
                "SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = '{table}' AND sql NOT NULL ORDER BY name"
            ),
        })
        .await
    }

    /// How the database would answer a query, if the tables were too large to be read whole.
    pub async fn plan_of(&self, query: &str) -> String {
        if self.is_postgres() {
            let large = Self(format!("{}?options=-c%20enable_seqscan%3Doff", self.0));
            return large.query(&format!("EXPLAIN {query}")).await.join("\n");
        }
        let mut connection = SqliteConnection::connect(&self.0).await.unwrap();
        let explain = sqlx::query_as(AssertSqlSafe(format!("EXPLAIN QUERY PLAN {query}")));
        let steps: Vec<(i64, i64, i64, String)> = explain.fetch_all(&mut connection).await.unwrap();
        steps.into_iter().map(|(.., step)| step + "\n").collect()
    }

    /// By key. Every value is as text, but for null.
    pub async fn rows(&self, table: &str) -> BTreeMap<String, Value> {
        let (names, object) = match self.is_postgres() {
            true => (
                format!(
                    "SELECT column_name::text FROM information_schema.columns WHERE table_name = '{table}'"
                ),
                "json_build_object",
            ),
            false => (format!("SELECT name FROM pragma_table_info('{table}')"), "json_object"),
        };
        let pairs: Vec<String> = self
            .query(&names)
            .await
            .iter()
            .map(|name| format!(r#"'{name}', CAST("{name}" AS TEXT)"#))
            .collect();
        let rows = self
            .query(&format!("SELECT CAST({object}({}) AS TEXT) FROM {table}", pairs.join(", ")))
            .await;
        let rows = rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap());
        rows.map(|row| (row["key"].as_str().unwrap().to_owned(), row)).collect()
    }

    pub async fn complete_height(&self, table: &str) -> Option<u32> {
        let query = format!(
            "SELECT CAST(complete_height AS TEXT) FROM fuelcast_positions WHERE stream = '{table}'"
        );
        self.try_query(&query).await.ok()?.first()?.parse().ok()
    }

    pub async fn reaches(&self, table: &str, height: u32) {
        until_true(&format!("{table} complete at {height}"), async || {
            self.complete_height(table).await == Some(height)
        })
        .await;
    }

    pub async fn becomes(&self, table: &str, other: &Self) {
        let expected = other.rows(table).await;
        assert!(!expected.is_empty());
        self.reaches(table, other.complete_height(table).await.unwrap()).await;
        until_true(&format!("{table} to equal a fresh mirror"), async || {
            self.rows(table).await == expected
        })
        .await;
    }
}
