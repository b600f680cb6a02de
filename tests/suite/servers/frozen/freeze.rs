//! Has a release write a frozen deployment. `scripts/freeze` runs this, once for each format.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use fuelcast::internals::{EXCHANGE, SimChain, Traffic, log_id};
use fuelcast::records::Id;

use super::{
    CHAIN_ID, LATER, SURREAL_SCRIPT, TIP, cursors, mirrored, packed_file, path_in, settings,
};
use crate::servers::client::withdraw;
use crate::support::nats::Nats;
use crate::support::node::Fault;
use crate::support::postgres::Postgres;
use crate::support::process::Process;
use crate::support::rig::{Rig, all_streams};
use crate::support::sql::Sql;
use crate::support::{number_in, until_true};

/// A contract that logs numbers beyond 64 bits.
const NUMBERS: Id = Id([9; 32]);

struct Freezer {
    rig: Rig,
    format: u32,
    /// The release's sources, with its program and its npm package built.
    release: PathBuf,
}

/// Three blocks in four hold only their mint, which keeps the frozen file small.
fn grow(chain: &mut SimChain, blocks: usize) {
    for block in 0..blocks {
        chain.grow(1, if block % 4 == 0 { Traffic::Exchange } else { Traffic::Transfers(0) });
    }
}

/// Up to block 55, with an oversized value on each side of where an archive ends.
fn first_blocks() -> SimChain {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(1, Traffic::EveryKind);
    for _ in 0..2 {
        grow(&mut chain, 20);
        chain.grow(1, Traffic::Log(600 << 10));
        chain.grow_with_logs(EXCHANGE, &[(log_id("struct exchange::SwapEvent"), vec![0xff; 9])]);
        let numbers = [[vec![1], vec![0xff; 63]].concat(), [vec![0; 63], vec![7]].concat()];
        chain.grow_with_logs(NUMBERS, &numbers.map(|data| (log_id("struct all::Numbers"), data)));
    }
    grow(&mut chain, 8);
    chain
}

impl Freezer {
    fn path(&self, name: &str) -> String {
        path_in(&self.rig, name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    fn append(&self, name: &str, text: &str) {
        self.write(name, &(std::fs::read_to_string(self.path(name)).unwrap() + text));
    }

    fn start(&self, args: &[&str]) -> Process {
        self.rig.start_program(&self.release.join("target/debug/fuelcast"), args, &[])
    }

    async fn output(process: Process) -> String {
        let ended = process.ended().await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        ended.stdout
    }

    fn fork(&self, heights: RangeInclusive<u32>) {
        self.rig.node.sim.with_chain(|chain| {
            chain.cut_from(*heights.start());
            grow(chain, heights.count());
        });
    }

    fn record(&self, name: &str, heights: RangeInclusive<u32>) {
        let line = |height| {
            self.rig.node.sim.with_chain(|chain| format!("{}\n", chain.block_json(height)))
        };
        self.write(name, &heights.map(line).collect::<String>());
    }

    async fn save_cursors(&self) {
        std::fs::create_dir(self.path("cursors")).unwrap();
        for (name, args) in cursors(self.format) {
            let (file, to) = (self.path(&format!("cursors/{name}.json")), TIP.to_string());
            let tail = ["tail", "--json", "--from", "0", "--to", &to, "--cursor", &file];
            let lines = Self::output(self.start(&[&tail[..], &args].concat())).await;
            self.write(&format!("cursors/{name}.jsonl"), &lines);
        }
    }

    fn save_contracts(&self) {
        let mut contracts = String::new();
        for (id, abi) in
            [(EXCHANGE, "examples/exchange-abi.json"), (NUMBERS, "tests/abis/every-type.json")]
        {
            let name = abi.rsplit('/').next().unwrap();
            std::fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join(abi), self.path(name))
                .unwrap();
            contracts += &format!("[[contract]]\nid = '{id}'\nabi = '{name}'\n");
        }
        self.write("contracts.toml", &contracts);
        self.write("exchange-id", &EXCHANGE.to_string());
    }

    /// Leaves the tables at different heights.
    async fn fill(&self, mirror: &Sql) {
        let tables = mirrored(&self.rig, self.format);
        let all = ["mirror", &mirror.0, "--to", "50"]
            .into_iter()
            .chain(tables.iter().map(String::as_str));
        Self::output(self.start(&all.collect::<Vec<_>>())).await;
        Self::output(self.start(&["mirror", &mirror.0, "blocks", "--to", &TIP.to_string()])).await;
    }

    async fn fill_surrealdb(&self) {
        let url = format!("surrealkv://{}", self.path("surrealdb"));
        let args =
            [&*url, &TIP.to_string(), &EXCHANGE.to_string(), &self.path("exchange-abi.json")];
        let package = self.release.join("clients/typescript");
        Self::output(self.rig.start_script(&package, SURREAL_SCRIPT, &args)).await;
    }

    /// Stops a cursor and the mirrors after they have dropped the heights that a `delete` has withdrawn.
    async fn stall_a_delete(&self, mirrors: &[Sql]) {
        withdraw(&self.rig, "outputs", 35, 44).await;
        let file = self.path("cursors/amid-a-correction.json");
        let tail = self.start(&["tail", "outputs", "--json", "--cursor", &file]);
        until_true("the correction", async || tail.output().contains("correction")).await;
        tail.signal(nix::sys::signal::SIGTERM);
        self.append("cursors/amid-a-correction.jsonl", &Self::output(tail).await);
        for sql in mirrors {
            let mirror = self.start(&["mirror", &sql.0, "outputs"]);
            sql.reaches("outputs", 34).await;
            mirror.stop().await;
        }
    }

    fn raise(&self, scope: &str, count: u32, strategy: &str, heights: RangeInclusive<u32>) {
        let (prefix, (from, to)) = (format!("\n{scope}_REPUBLISH"), heights.into_inner());
        self.append(
            "fuelcast.env",
            &format!("{prefix}_STRATEGY={strategy}{prefix}_START_BLOCK={from}{prefix}_END_BLOCK={to}{prefix}_COUNT={count}"),
        );
    }

    async fn stall_the_other_jobs(&self, publisher: &Process) {
        let (rig, buckets) = (&self.rig, &self.rig.buckets);
        rig.plant("inputs", [42, 55, 57]).await;
        rig.node.misbehave(|asked| {
            let (from, _) = asked.page?;
            (from <= TIP && !(41..=50).contains(&from)).then_some(Fault::Status(500, ""))
        });
        self.raise("INPUTS", 1, "put", 41..=TIP);
        buckets
            .checkpoint_where("inputs", "half way", |at| at["republish"]["next_block"] == 51)
            .await;
        if self.format > 1 {
            self.raise("INPUTS", 2, "delete", 30..=32);
            publisher.logs("accepted INPUTS_REPUBLISH_COUNT=2").await;
            buckets
                .checkpoint_where("inputs", "with a raise waiting", |at| !at["accepted"].is_null())
                .await;
            self.raise("RECEIPTS", 1, "delete", 10..=19);
            buckets.finished("receipts", 2).await;
            assert!(!buckets.checkpoint("receipts").await["archive"]["jobs"].is_null());
        }
    }

    fn pack(mut self) {
        self.rig.nats().stop();
        let store = self.rig.servers[0].folder().join("jetstream");
        std::fs::rename(store, self.path("jetstream")).unwrap();
        let tar = ["-c", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "."];
        let packed = Command::new("tar").args(tar).current_dir(&self.rig.folder).output().unwrap();
        assert!(packed.status.success());
        let compressed = zstd::bulk::compress(&packed.stdout, 22).unwrap();
        std::fs::write(packed_file(self.format), compressed).unwrap();
    }
}

#[tokio::test]
#[ignore = "writes tests/frozen: scripts/freeze"]
async fn write_a_deployment() {
    let format = number_in("FREEZE_FORMAT").expect("use scripts/freeze") as u32;
    let release = std::env::var_os("FREEZE_RELEASE").expect("use scripts/freeze").into();
    let mut rig = Rig::with(vec![Nats::start().await], first_blocks(), &all_streams()).await;
    rig.env = settings(&rig, format);
    let freezer = Freezer { rig, format, release };

    let publisher = freezer.start(&["run"]);
    freezer.rig.caught_up().await;
    freezer.rig.buckets.version_becomes("0_1", "live").await;
    freezer.fork(54..=TIP);
    freezer.rig.caught_up().await;
    freezer.save_cursors().await;
    if format > 1 {
        freezer.save_contracts();
        freezer.fill_surrealdb().await;
    }
    let postgres = Postgres::start().await;
    let mirrors =
        [format!("sqlite://{}", freezer.path("mirror.db")), postgres.database("frozen").await]
            .map(Sql);
    for mirror in &mirrors {
        freezer.fill(mirror).await;
    }
    freezer.stall_a_delete(&mirrors).await;
    freezer.stall_the_other_jobs(&publisher).await;
    publisher.kill();

    freezer.write("mirror.sql", &postgres.dump("frozen"));
    freezer.record("chain.jsonl", 0..=TIP);
    freezer.fork(LATER);
    freezer.record("later.jsonl", LATER);
    freezer.pack();
}
