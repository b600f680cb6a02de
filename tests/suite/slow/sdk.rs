//! The decoder, held to what Fuel's own SDK encodes.

use std::path::{Path, PathBuf};

use fuelcast::records::Log;
use fuelcast::{Abi, Contracts};
use serde_json::Value;

use crate::support::sdk;

const VALUES: usize = 100;

#[tokio::test]
#[ignore = "needs Node.js: scripts/test --all"]
async fn random_values_of_every_logged_type_read_back() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut abis =
        vec![root.join("tests/abis/every-type.json"), root.join("examples/exchange-abi.json")];
    match std::fs::read_dir(root.join("../shared/abis")) {
        Ok(files) => {
            let is_json = |path: &PathBuf| path.extension().is_some_and(|it| it == "json");
            abis.extend(files.map(|file| file.unwrap().path()).filter(is_json));
        }
        Err(_) => eprintln!("skipped: the real contracts' ABIs, since there is no ../shared/abis"),
    }
    for path in abis {
        let contracts = Contracts::any(&Abi::read(&path).unwrap());
        let lines =
            sdk::run("encode.js", &[path.to_str().unwrap(), "2026", &VALUES.to_string()]).await;
        assert!(lines.lines().count() >= 3 * VALUES);
        for line in lines.lines() {
            let (case, mut log): (Value, _) = (serde_json::from_str(line).unwrap(), Log::default());
            log.log_id = case["log_id"].as_str().unwrap().parse().unwrap();
            log.data = Some(case["data"].as_str().unwrap().parse().unwrap());
            let decoded = contracts.decode(&log).map(|event| event.value());
            assert_eq!(decoded.as_ref(), Ok(&case["value"]), "{}: {line}", path.display());
        }
    }
}
