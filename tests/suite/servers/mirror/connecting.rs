//! PostgreSQL as it is run: behind a pool, and with more than one server.

use super::mirror;
use crate::support::nats::free_port;
use crate::support::postgres::Postgres;
use crate::support::rig::Rig;
use crate::support::sql::Sql;

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn it_goes_through_a_stock_pgbouncer() {
    let (rig, postgres) = (Rig::new(10, &["blocks"]).await, Postgres::start().await);
    let (_publisher, direct) = (rig.running(&[]).await, Sql(postgres.database("pooled").await));
    let (_pool, url) = postgres.pooled("pooled");
    let _mirror = mirror(&rig, &Sql(url.clone()));
    direct.reaches("blocks", 10).await;
    rig.command(&["mirror", &url]).await.assert_refused(&["another mirror"]);
    rig.command(&["mirror", &url.replace("right", "wrong")])
        .await
        .assert_refused(&["authentication failed"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn it_finds_the_server_that_takes_writes_and_waits_while_none_does() {
    let (rig, standby, primary) =
        (Rig::new(10, &["blocks"]).await, Postgres::start().await, Postgres::start().await);
    let _publisher = rig.running(&[]).await;
    let (other, sql) = (Sql(standby.database("fuel").await), Sql(primary.database("fuel").await));
    // As on a server that is demoted, it holds for sessions that are open too.
    let set_read_only = async |sql: &Sql, value: &str| {
        sql.query(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}")).await;
        sql.query("SELECT pg_reload_conf()::text").await;
    };
    set_read_only(&other, "on").await;
    let servers = format!(
        "host=127.0.0.1,127.0.0.1,127.0.0.1 port={},{},{} dbname=fuel",
        free_port(),
        standby.port,
        primary.port
    );
    let mirror =
        rig.start(&["mirror", &servers], &[("PGUSER", "fuel"), ("PGPASSWORD", "right-secret")]);
    sql.reaches("blocks", 10).await;

    set_read_only(&sql, "on").await;
    crate::support::until_true("a write to be refused", async || {
        rig.node.grow(1);
        mirror.log().contains("read-only")
    })
    .await;
    set_read_only(&sql, "off").await;
    sql.reaches("blocks", rig.node.tip()).await;
    assert_eq!(other.complete_height("blocks").await, None);
}
