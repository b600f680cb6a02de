//! Buckets are compressed only on a server that keeps them whole.

use fuelcast::internals::Traffic;

use crate::support::nats;
use crate::support::rig::Rig;

const OUTPUTS: &str = "KV_fuel_outputs_0_1";

#[tokio::test]
async fn records_are_compressed_from_2_11_on() {
    // The first bucket is made together with the versions bucket, and the second after it.
    let rig = Rig::new(1, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let _publisher = rig.run(&[("STREAMS", "outputs")]);
    rig.buckets.kv("outputs").await;
    for stream in ["KV_fuel_blocks_0_1", "OBJ_fuel_overflow_0_1", OUTPUTS] {
        let is_compressed = rig.buckets.config(stream).await["compression"] == "s2";
        assert_eq!(is_compressed, nats::version().minor >= 11, "{stream}");
    }
}

#[tokio::test]
async fn a_server_that_is_killed_while_it_compresses_loses_nothing() {
    let mut rig = Rig::new(1, &["outputs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow(40, Traffic::Transfers(120)));
    rig.running(&[]).await.stop().await;
    let messages = async |rig: &Rig| {
        rig.buckets.kv("outputs").await.stream.get_info().await.unwrap().state.messages
    };
    let before = messages(&rig).await;

    if rig.buckets.config(OUTPUTS).await["compression"] == "s2" {
        rig.nats().die_while_compressing(OUTPUTS);
    }
    rig.nats().kill();
    rig.nats().resume().await;
    assert_eq!(messages(&rig).await, before);
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_bucket_that_an_operator_compressed_on_2_10_gets_a_warning() {
    let rig = Rig::new(1, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    // 2.9 has no such setting.
    if nats::version().minor > 9 {
        rig.buckets.reconfigure(OUTPUTS, "compression", "s2".into()).await;
    }

    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Transfers(1)));
    let log = rig.running(&[]).await.stop().await;
    let is_warned = log.contains(&format!("{OUTPUTS} is compressed"));
    assert_eq!(is_warned, nats::version().minor == 10, "{log}");
}
