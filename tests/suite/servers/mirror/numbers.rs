//! Amounts compare and sum as numbers, whatever wrote the table and however an upgrade changes their type.

use std::collections::BTreeMap;

use fuelcast::internals::log_id;
use fuelcast::records::{Id, Output, Utxo, UtxoEvent, UtxoKind};
use serde_json::{Value, json};

use super::Engine;
use crate::servers::client::truth;
use crate::support::process::{Ended, Process};
use crate::support::rig::Rig;
use crate::support::sql::Sql;

const SHOP: Id = Id([9; 32]);

/// The statement in the manual that has these words.
fn from_manual(words: &str) -> &'static str {
    let blocks = include_str!("../../../../docs/mirroring.md").split("```sql\n").skip(1);
    let mut statements = blocks.flat_map(|block| block.split("```").next().unwrap().split(';'));
    statements.find(|statement| statement.contains(words)).unwrap()
}

async fn assert_amounts_are_numbers(rig: &Rig, sql: &Sql) {
    let amounts: Vec<u128> =
        truth::<Output>(rig, 0..=40).iter().filter_map(|it| Some(it.amount?.0.into())).collect();
    for column in ["amount", "amount_num"] {
        let above = sql.query(&format!("SELECT key FROM outputs WHERE {column} > 500000")).await;
        assert_eq!(above.len(), amounts.iter().filter(|amount| **amount > 500_000).count());
    }
    let greatest = sql.query("SELECT CAST(max(amount) AS TEXT) FROM outputs").await;
    assert_eq!(greatest, [amounts.iter().max().unwrap().to_string()]);
    let total: u128 = sql.query(from_manual("printf")).await[0].parse().unwrap();
    assert!(total == amounts.iter().sum::<u128>() && total > u128::from(u64::MAX));
}

/// Turns `fuelcast_positions` into that of release 0.1.1.
async fn downgrade_positions(sql: &Sql) {
    sql.query("UPDATE fuelcast_positions SET format = 1").await;
    sql.query("ALTER TABLE fuelcast_positions DROP COLUMN state").await;
    sql.query("ALTER TABLE fuelcast_positions DROP COLUMN waits_for").await;
    sql.query("DROP TABLE fuelcast_corrections").await;
}

#[tokio::test]
async fn sqlite_has_numbers_also_in_an_older_file_which_keeps_what_its_user_has_added() {
    let (rig, engine) = (Rig::new(40, &["outputs"]).await, Engine::new(None));
    let _publisher = rig.running(&[]).await;
    let sql = engine.mirrored("amounts", &rig, &[]).await;
    assert_amounts_are_numbers(&rig, &sql).await;
    let rows = sql.rows("outputs").await;

    downgrade_positions(&sql).await;
    sql.query(
        r#"ALTER TABLE outputs DROP COLUMN amount_num;
        ALTER TABLE outputs DROP COLUMN amount;
        ALTER TABLE outputs ADD COLUMN "amount" TEXT;
        UPDATE outputs SET amount = amount_text;
        ALTER TABLE outputs DROP COLUMN amount_text;
        ALTER TABLE outputs ADD COLUMN "amount_num" NUMERIC GENERATED ALWAYS AS (CAST("amount" AS NUMERIC)) VIRTUAL;
        CREATE INDEX mine ON outputs (amount_num);
        CREATE VIEW large AS SELECT key, amount FROM outputs WHERE amount_num > 500000;
        CREATE TABLE notes (key TEXT REFERENCES outputs (key) ON DELETE CASCADE);
        INSERT INTO notes SELECT key FROM outputs;
        CREATE TRIGGER noting AFTER INSERT ON outputs BEGIN INSERT INTO notes VALUES (new.key); END"#,
    )
    .await;
    let others = "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'fuelcast%' AND name <> 'outputs' \
                  AND sql NOT NULL ORDER BY name";
    let before = sql.query(others).await;
    assert_eq!(rig.json(&["mirror", &sql.0, "--to", "40"]).await["tables"][0]["rows_written"], 0);

    assert_amounts_are_numbers(&rig, &sql).await;
    assert!(sql.rows("outputs").await == rows && sql.query(others).await == before);
    assert_eq!(sql.query("SELECT key FROM notes").await.len(), rows.len());
    assert!(!sql.query("SELECT key FROM large WHERE typeof(amount) = 'integer'").await.is_empty());
    assert_eq!(sql.query("PRAGMA integrity_check").await, ["ok"]);

    sql.query("ALTER TABLE outputs DROP COLUMN amount_text").await;
    rig.command(&["mirror", &sql.0]).await.assert_refused(&["lost its column amount_text"]);
}

pub async fn the_manuals_unspent_coins_and_balances_are_right(engine: Engine) {
    let rig = Rig::new(40, &["utxos"]).await;
    let _publisher = rig.running(&[]).await;
    let sql = engine.mirrored("coins", &rig, &[]).await;
    // An older release made no such index.
    downgrade_positions(&sql).await;
    sql.query("DROP INDEX utxos_utxo_id").await;
    rig.json(&["mirror", &sql.0, "--to", "latest"]).await;
    sql.query(from_manual("CREATE VIEW unspent")).await;

    let (mut unspent, mut spent) = (BTreeMap::new(), 0);
    for utxo in truth::<Utxo>(&rig, 0..=40).into_iter().filter(|it| it.kind == UtxoKind::Coin) {
        let id = const_hex::encode_prefixed(&utxo.utxo_id.as_ref().unwrap().0);
        match utxo.event {
            UtxoEvent::Created => drop(unspent.insert(id, utxo)),
            _ => spent += usize::from(unspent.remove(&id).is_some()),
        }
    }
    assert!(spent > 0 && !unspent.is_empty());
    assert!(sql.query("SELECT utxo_id FROM unspent ORDER BY 1").await.iter().eq(unspent.keys()));

    let mut balances = BTreeMap::<Id, BTreeMap<String, u128>>::new();
    for Utxo { owner, asset_id, amount, .. } in unspent.into_values() {
        let balance = balances.entry(owner).or_default().entry(asset_id.unwrap().to_string());
        *balance.or_default() += u128::from(amount.unwrap().0);
    }
    let fits_sqlite = |assets: &BTreeMap<_, u128>| assets.values().all(|sum| *sum < 1 << 63);
    balances.retain(|_, assets| sql.is_postgres() || fits_sqlite(assets));
    assert!(balances.len() > 1);
    for (owner, assets) in balances.into_iter().take(10) {
        let query = from_manual("AS balance").replace("0x…", &owner.to_string());
        let lines = format!("SELECT asset_id || ' ' || balance FROM ({query}) AS own ORDER BY 1");
        let expected = assets.iter().map(|(asset, sum)| format!("{asset} {sum}"));
        assert_eq!(sql.query(&lines).await, expected.collect::<Vec<_>>());
    }
    if !sql.is_postgres() {
        let plan = sql.plan_of(from_manual("AS balance")).await;
        assert!(plan.contains("utxos_owner") && plan.contains("utxos_utxo_id"), "{plan}");
    }
}

/// A shop that logs `Sale` in blocks 1, 2 and so on, and is upgraded before each.
struct Shop {
    rig: Rig,
    _publisher: Process,
}

impl Shop {
    async fn with(sales: &[Vec<u8>]) -> Self {
        let rig = Rig::new(0, &["logs"]).await;
        for sale in sales {
            let logs = [(log_id("struct Sale"), sale.clone())];
            rig.node.sim.with_chain(|chain| chain.grow_with_logs(SHOP, &logs));
        }
        Self { _publisher: rig.running(&[]).await, rig }
    }

    /// Mirrors a block for each of the ABIs, which are given as their fields: `amount:u64 memo:str`.
    async fn mirror(&self, sql: &Sql, abis: &[&str]) -> Ended {
        let (folder, mut contracts) = (self.rig.folder.path(), String::new());
        for (from, fields) in (1..).zip(abis) {
            std::fs::write(folder.join(format!("{from}.json")), sale_abi(fields).to_string())
                .unwrap();
            contracts +=
                &format!("[[contract]]\nid = '{SHOP}'\nabi = '{from}.json'\nfrom = {from}\n");
        }
        let (file, to) = (folder.join("contracts.toml"), abis.len().to_string());
        std::fs::write(&file, contracts).unwrap();
        self.rig
            .command(&["mirror", &sql.0, "--contracts", file.to_str().unwrap(), "--to", &to])
            .await
    }

    async fn mirrored(&self, sql: &Sql, abis: &[&str]) {
        let ended = self.mirror(sql, abis).await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
    }
}

fn sale_abi(fields: &str) -> Value {
    let fields = fields.split(' ').map(|field| field.split_once(':').unwrap());
    let fields = Value::from_iter(fields.map(|(name, of)| json!({ "name": name, "typeId": of })));
    let plain =
        ["u32", "u64", "u256", "b256", "str"].map(|it| json!({ "type": it, "concreteTypeId": it }));
    let sale = json!({ "type": "struct Sale", "concreteTypeId": "sale", "metadataTypeId": 0 });
    json!({
        "programType": "contract", "specVersion": "1", "encodingVersion": "1", "functions": [],
        "concreteTypes": Value::from_iter(plain.into_iter().chain([sale])),
        "metadataTypes": [{ "type": "struct Sale", "metadataTypeId": 0, "components": fields }],
        "loggedTypes": [{ "logId": log_id("struct Sale").to_string(), "concreteTypeId": "sale" }],
    })
}

fn number(bytes: usize, value: u128) -> Vec<u8> {
    [&[0; 16][..], &value.to_be_bytes()].concat().split_off(32 - bytes)
}

fn text(bytes: &[u8]) -> Vec<u8> {
    [&number(8, bytes.len() as u128), bytes].concat()
}

/// Each sale's exact amount.
async fn amounts(sql: &Sql, sqlite_column: &str) -> Vec<String> {
    let column = if sql.is_postgres() { "amount::text" } else { sqlite_column };
    sql.query(&format!("SELECT {column} FROM sale ORDER BY height")).await
}

pub async fn an_upgrade_widens_a_column_or_is_refused_with_a_way_on(engine: Engine) {
    let sales = [
        number(4, 1),
        number(8, (1 << 63) - 1),
        number(8, 1 << 63),
        [number(32, 10u128.pow(31)), text(b"much")].concat(),
        number(32, 7),
    ];
    let (shop, sql) = (Shop::with(&sales).await, engine.database("shop").await);
    let mut abis =
        ["amount:u32", "amount:u64", "amount:u64", "amount:u256 amount_text:str", "amount:b256"];
    shop.mirrored(&sql, &abis[..1]).await;
    shop.mirrored(&sql, &abis[..3]).await;
    let mut expected = [1, (1 << 63) - 1, 1 << 63].map(|it: u128| it.to_string()).to_vec();
    assert_eq!(amounts(&sql, "amount_text").await, expected);
    sql.query("CREATE VIEW total AS SELECT sum(amount) FROM sale").await;
    if sql.is_postgres() {
        shop.mirror(&sql, &abis[..4]).await.assert_refused(&["NUMERIC(78)", "Drop any view"]);
        sql.query("DROP VIEW total").await;
    } else {
        assert_eq!(amounts(&sql, "typeof(amount)").await, ["integer", "integer", "real"]);
    }

    shop.mirrored(&sql, &abis[..4]).await;
    expected.push(10u128.pow(31).to_string());
    assert_eq!(amounts(&sql, "amount_text_2").await, expected);
    assert_eq!(sql.query("SELECT amount_text FROM sale WHERE amount > 1e30").await, ["much"]);

    let refused = shop.mirror(&sql, &abis).await;
    refused.assert_refused(&["a number and an id in the column amount", "rename the field amount"]);
    abis[4] = "voucher:b256";
    shop.mirrored(&sql, &abis).await;
    let vouchers = sql.query("SELECT voucher FROM sale WHERE amount IS NULL").await;
    assert_eq!(vouchers, [format!("0x{:064x}", 7)]);
}

pub async fn an_older_releases_split_column_is_joined_and_its_lost_memo_decoded(engine: Engine) {
    let memos = [&b"one"[..], b"two", b"caf\xc3", b"four"];
    let sales = [(8, 15), (32, 16), (32, 100), (32, 1 << 70)].into_iter().zip(memos);
    let sales: Vec<_> =
        sales.map(|((bytes, it), memo)| [number(bytes, it), text(memo)].concat()).collect();
    let (shop, sql) = (Shop::with(&sales).await, engine.database("shop").await);
    let (old, new) = ("amount:u64 memo:str", "amount:u256 memo:str");
    shop.mirrored(&sql, &[old, new, new]).await;

    // The rest is as release 0.1.1 left it.
    downgrade_positions(&sql).await;
    let (common, types) = (
        "key, height, time, tx_id, contract_id, tx_index, log_index, tx_status",
        if sql.is_postgres() { ["NUMERIC(20)", "NUMERIC(78)"] } else { [""; 2] },
    );
    let (id, data) = (log_id("struct Sale"), const_hex::encode_prefixed(&sales[2]));
    let error = "it is no Sale: a text has incomplete utf-8 byte sequence from index 3";
    let mut layout: Value =
        serde_json::from_str(&sql.query("SELECT layout FROM fuelcast_events").await[0]).unwrap();
    let field = |name: &str, holds: Value| json!({ "path": [name], "holds": holds });
    layout["tables"]["Sale"]["columns"] = json!([
        ["amount", field("amount", json!({ "digits": 20 }))],
        ["memo", field("memo", json!("text"))],
        ["amount_2", field("amount", json!({ "digits": 78 }))],
    ]);
    layout["decoding"].as_object_mut().unwrap().remove("others");
    let mut statements = vec![
        format!("UPDATE fuelcast_events SET layout = '{layout}'"),
        format!(
            "INSERT INTO undecoded_logs SELECT {common}, '{id}', '{data}', '{error}' FROM sale WHERE height = 3"
        ),
        "DELETE FROM sale WHERE height = 3".into(),
    ];
    let dropped =
        if sql.is_postgres() { &["amount"][..] } else { &["amount_num", "amount_text", "amount"] };
    statements
        .extend(dropped.iter().map(|column| format!("ALTER TABLE sale DROP COLUMN {column}")));
    for (column, sql_type, amount, height) in
        [("amount", types[0], 15, 1), ("amount_2", types[1], 16, 2)]
    {
        statements.push(format!(r#"ALTER TABLE sale ADD COLUMN "{column}" {sql_type}"#));
        statements.push(format!("UPDATE sale SET {column} = {amount} WHERE height = {height}"));
    }
    if sql.is_postgres() {
        statements.push("ALTER TABLE fuelcast_events REPLICA IDENTITY DEFAULT".into());
        statements.push("CREATE PUBLICATION everything FOR ALL TABLES".into());
    }
    for statement in statements {
        sql.query(&statement).await;
    }

    shop.mirrored(&sql, &[old, new, new, new]).await;
    assert_eq!(
        amounts(&sql, "amount_text").await,
        [15, 16, 100, 1u128 << 70].map(|it| it.to_string())
    );
    let sums = "SELECT sum(amount) || ' ' || sum(amount_2) FROM sale WHERE height < 4";
    assert_eq!(sql.query(sums).await, ["131 116"]);
    assert_eq!(sql.query("SELECT memo FROM sale WHERE amount = 100").await, ["caf\u{fffd}"]);
    assert!(sql.rows("undecoded_logs").await.is_empty());
}
