//! Cursors, page tokens and queries that no honest client would send.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures::StreamExt;
use serde_json::{Value, json};

use super::serve;
use crate::servers::archive::Archived;
use crate::support::number_in;

/// Changes a few of its values, and keeps it well-formed enough to get past the parser.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let numbers = [0, 1, 2, 17, 29, 30, 31, 32, u64::from(u32::MAX) - 1, u32::MAX.into(), u64::MAX];
    let mut number = || numbers[random.usize(..numbers.len())];
    let (from, to) = (number(), number());
    let range = json!({ "from": from, "to": to, "reason": "\n" });
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| mutate(field, random)),
        Value::Array(items) if random.u8(..4) > 0 => {
            items.iter_mut().for_each(|item| mutate(item, random))
        }
        // A cursor has what it saw of later streams in a string.
        Value::String(text) if text.contains("\n[") => {
            let (name, seen) = text.split_once('\n').unwrap();
            let mut seen = serde_json::from_str(seen).unwrap();
            mutate(&mut seen, random);
            *text = format!("{name}\n{seen}");
        }
        Value::Array(items) if items.is_empty() => {
            items.extend(vec![
                if random.bool() {
                    range
                } else {
                    json!(format!("{from}.0.é.{to}"))
                };
                random.usize(1..3)
            ]);
        }
        _ if random.u8(..10) > 0 => {}
        Value::Number(_) => *value = json!(from),
        Value::Null => *value = [json!([from, to]), json!("x")][random.usize(..2)].clone(),
        _ => *value = json!(""),
    }
}

/// `FORGERIES=n` tries more.
#[tokio::test]
async fn a_forged_cursor_or_page_is_answered_or_refused() {
    let rig = Archived::new(30, &["inputs", "outputs"]).await;
    let _publisher = rig.archiving().await;
    rig.node.fork(29, 2);
    for stream in &rig.streams {
        rig.buckets.finished(stream, 1).await;
    }
    rig.settled().await;
    let served = serve(&rig, &[]).await;
    let mut source = served.subscribe("streams=inputs,outputs&from_block=28", "").await;
    source.up_to(30).await;
    let mut honest =
        vec![("/subscribe?streams=inputs,outputs&to_block=30&cursor=".to_owned(), source.last_id)];
    for order in ["asc", "desc"] {
        let path = format!("/records?streams=inputs,outputs&limit=3&order={order}&page=");
        honest.push((path.clone(), served.ok(&path).await["next"].as_str().unwrap().to_owned()));
    }
    let ask = async |seed: u64| {
        let (path, text) = &honest[seed as usize % 4 % honest.len()];
        let mut value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).unwrap()).unwrap();
        mutate(&mut value, &mut fastrand::Rng::with_seed(seed));
        let request =
            served.request(&format!("{path}{}", URL_SAFE_NO_PAD.encode(value.to_string())));
        let response = request.send().await.unwrap_or_else(|error| panic!("{value}: {error}"));
        let status = response.status().as_u16();
        // A subscription may rightly wait for ever.
        let body = tokio::time::timeout(Duration::from_millis(500), response.text()).await;
        assert!([200, 204, 400, 410].contains(&status), "{status} {body:?} for {value}");
        status
    };
    let seeds = futures::stream::iter(0..number_in("FORGERIES").unwrap_or(400));
    let statuses: Vec<u16> = seeds.map(ask).buffered(8).collect().await;
    assert!(
        statuses.iter().filter(|status| **status == 200).count() > statuses.len() / 10
            && statuses.contains(&400)
    );
    assert!(!served.process.stop().await.contains("panicked"));
}

#[tokio::test]
#[ignore = "needs schemathesis: scripts/test --all"]
async fn it_keeps_to_its_openapi_document() {
    let rig = Archived::new(30, &crate::support::rig::all_streams()).await;
    let _publisher = rig.archiving().await;
    let served = serve(&rig, &[]).await;
    let tester =
        std::path::Path::new(&std::env::var("API_PYTHON").unwrap()).with_file_name("schemathesis");
    let settings = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/schemathesis.toml");
    let document = format!("http://{}/openapi.json", served.address());
    let mut command = tokio::process::Command::new(tester);
    command
        .args(["--config-file", settings, "run", &document])
        .env_clear()
        .current_dir(&rig.folder);
    let ran = command.output().await.unwrap();
    assert!(
        ran.status.success(),
        "{}{}",
        String::from_utf8_lossy(&ran.stdout),
        String::from_utf8_lossy(&ran.stderr)
    );
    assert!(
        served
            .process
            .metric("serve_requests_total", &[r#"route="receipts""#, r#"status="200""#])
            .await
            > Some(10.0)
    );
    assert!(!served.process.stop().await.contains("panicked"));
}
