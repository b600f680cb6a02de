//! A mirror follows the changes of its lists.

use std::collections::{BTreeMap, BTreeSet};

use fuelcast::internals::{EXCHANGE, log_id};
use fuelcast::records::Id;

use super::Engine;
use crate::servers::archive::Archived;
use crate::servers::client::lists::{Wallets, outputs_of, owners, spoil};
use crate::servers::client::withdraw;
use crate::servers::events::{ABI, exchange};
use crate::support::buckets::height;
use crate::support::rig::Rig;
use crate::support::sql::Sql;
use crate::support::until_true;

/// Waits until `outputs` has exactly these owners' rows, each up to its height, and `transactions` just theirs.
async fn has(sql: &Sql, rig: &Rig, owners: &[(Id, u32)]) {
    let expected = outputs_of(rig, owners);
    let amounts: BTreeMap<_, _> = expected.iter().map(|(key, it)| (key, &it["amount"])).collect();
    let ids: BTreeSet<_> = expected.values().map(|it| it["tx_id"].as_str().unwrap()).collect();
    let column = if sql.is_postgres() { "amount" } else { "amount_text" };
    for table in ["outputs", "transactions"] {
        sql.reaches(table, rig.node.tip()).await;
    }
    until_true("the right rows", async || {
        let (rows, mut transactions) =
            (sql.rows("outputs").await, sql.query("SELECT tx_id FROM transactions").await);
        transactions.sort();
        rows.iter().map(|(key, row)| (key, &row[column])).eq(amounts.clone())
            && transactions.iter().eq(&ids)
    })
    .await;
}

/// The heights that `fuelcast_corrections` has for `outputs`, with a reason that has these words.
async fn listed(sql: &Sql, reason: &str) -> BTreeSet<u32> {
    let select = format!(
        "SELECT from_height || ' ' || to_height FROM fuelcast_corrections WHERE stream = 'outputs' AND reason LIKE '%{reason}%'"
    );
    let range = |row: &String| {
        row.split_once(' ').map(|(from, to)| from.parse().unwrap()..=to.parse().unwrap())
    };
    sql.query(&select).await.iter().filter_map(range).flatten().collect()
}

fn heights_of(rig: &Rig, owner: Id, to: u32) -> BTreeSet<u32> {
    outputs_of(rig, &[(owner, to)]).keys().map(|key| height(key)).collect()
}

pub async fn a_running_mirror_follows_its_file_and_still_corrects_removed_values(engine: Engine) {
    let rig = Archived::new(40, &["outputs", "transactions"]).await;
    let (_publisher, sql) = (rig.archiving().await, engine.database("wallets").await);
    let [kept, removed, added] = owners(&rig);
    let wallets = Wallets::of(&rig, &[kept, removed]);
    let args = ["mirror", &sql.0, "outputs", "--with-transactions", "--filter", &wallets.filter];
    spoil(&rig, removed).await;
    let mirror = rig.start(&args, &[]);
    sql.reaches("outputs", 40).await;
    wallets.write("0x12");
    mirror.logs("Its last list stays in force").await;
    wallets.set(&[kept, added]);
    until_true("the fill", async || listed(&sql, "added").await == heights_of(&rig, added, 40))
        .await;
    assert_eq!(sql.query("SELECT key FROM outputs WHERE amount = 999999999").await.len(), 1);

    mirror.kill();
    assert_eq!(rig.verify(&["outputs", "--repair"]).await.code, 0);
    rig.node.fork(38, 13);
    let mirror = rig.start(&args, &[]);
    has(&sql, &rig, &[(kept, 50), (removed, 40), (added, 50)]).await;
    wallets.set(&[removed, added]);
    has(&sql, &rig, &[(kept, 50), (removed, 50), (added, 50)]).await;

    mirror.stop().await;
    let _mirror = rig.start(&[&args[..], &["--prune"]].concat(), &[]);
    has(&sql, &rig, &[(removed, 50), (added, 50)]).await;
    assert_eq!(listed(&sql, "pruned").await, heights_of(&rig, kept, 50));
    wallets.set(&[added]);
    has(&sql, &rig, &[(added, 50)]).await;
}

pub async fn a_list_can_change_again_after_a_kill_in_the_middle_of_its_fill(engine: Engine) {
    let rig = Rig::new(40, &["outputs", "transactions"]).await;
    let _publisher = rig.running(&[]).await;
    let [kept, mistaken, added] = owners(&rig);
    let wallets = Wallets::of(&rig, &[kept]);
    let tables = ["outputs", "--with-transactions", "--filter", &wallets.filter];
    spoil(&rig, kept).await;
    let sql = engine.mirrored("wallets", &rig, &tables).await;
    let args = [&["mirror", &sql.0], &tables[..]].concat();

    withdraw(&rig, "outputs", 20, 40).await;
    wallets.set(&[kept, mistaken]);
    let filling = rig.start(&args, &[]);
    sql.reaches("outputs", 19).await;
    filling.kill();
    rig.node.behave();
    wallets.set(&[kept, added]);
    let _mirror = rig.start(&[&args[..], &["--prune"]].concat(), &[]);
    has(&sql, &rig, &[(kept, 40), (added, 40)]).await;
}

pub async fn a_dex_follows_its_file_of_pools(engine: Engine) {
    const POOL: Id = Id([9; 32]);
    let rig = exchange(&["logs"]).await;
    let log_errors = |count: usize| {
        let logs = vec![(log_id("enum exchange::SwapError"), vec![0; 8]); count];
        rig.node.sim.with_chain(|chain| chain.grow_with_logs(POOL, &logs));
    };
    log_errors(1);
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("dex").await);
    let path = rig.folder.path().join("pools.txt");
    let set = |pools: &[Id]| {
        std::fs::write(&path, pools.iter().map(|id| format!("{id}\n")).collect::<String>()).unwrap()
    };
    let has_errors_at = async |heights: &[&str]| {
        sql.reaches("events", rig.node.tip()).await;
        let select = "SELECT CAST(height AS TEXT) FROM swap_error ORDER BY height";
        until_true("the pool's events", async || sql.query(select).await == heights).await;
    };
    set(&[EXCHANGE]);
    let args = ["mirror", &sql.0, "--abi", ABI, "--contract", &format!("@{}", path.display())];
    let mirror = rig.start(&args, &[]);
    has_errors_at(&[]).await;
    let swaps = sql.rows("swap_event").await;
    set(&[EXCHANGE, POOL]);
    has_errors_at(&["32"]).await;

    set(&[EXCHANGE]);
    mirror.logs("Their rows below 33 stay").await;
    rig.node.sim.with_chain(|chain| chain.cut_from(32));
    log_errors(2);
    log_errors(1);
    has_errors_at(&["32", "32"]).await;
    mirror.kill();
    set(&[POOL]);
    let mirror = rig.start(&args, &[]);
    has_errors_at(&["32", "32", "33"]).await;
    assert!(sql.rows("swap_event").await == swaps && !swaps.is_empty());

    mirror.stop().await;
    rig.json(&[&args[..], &["--prune", "--to", "latest"]].concat()).await;
    assert!(sql.rows("swap_event").await.is_empty() && sql.rows("undecoded_logs").await.is_empty());
    has_errors_at(&["32", "32", "33"]).await;
}
