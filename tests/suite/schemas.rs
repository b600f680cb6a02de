//! `fuelcast schema check` on a folder.

use serde_json::{Value, json};

use crate::support::process::Process;

async fn check(folder: &std::path::Path, more: &[&str]) -> crate::support::process::Ended {
    Process::start(&[&["schema", "check", "--dir", folder.to_str().unwrap()], more].concat(), &[])
        .ended()
        .await
}

/// This is what fails in CI when a record type changes.
#[tokio::test]
async fn the_committed_schemas_allow_this_build() {
    let checked =
        check(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas"), &[]).await;
    assert_eq!(checked.code, 0, "{}{}", checked.stdout, checked.stderr);
}

/// The TypeScript client's types are made from them, descriptions included.
#[tokio::test]
async fn the_committed_schemas_are_word_for_word_this_builds() {
    let folder = tempfile::TempDir::new().unwrap();
    check(folder.path(), &["--write"]).await;
    for stream in crate::support::rig::all_streams() {
        let newest = |folder: &std::path::Path| {
            let text = std::fs::read_to_string(folder.join(format!("0.1/{stream}.json"))).unwrap();
            text.parse::<Value>().unwrap()["revisions"].as_array().unwrap().last().unwrap()["value"]
                .clone()
        };
        assert_eq!(
            newest(concat!(env!("CARGO_MANIFEST_DIR"), "/schemas").as_ref()),
            newest(folder.path())
        );
    }
}

#[tokio::test]
async fn check_writes_what_is_allowed_and_nothing_else() {
    let folder = tempfile::TempDir::new().unwrap();
    let missing = check(folder.path(), &[]).await;
    assert!(missing.code == 2 && missing.stdout.contains("not committed"), "{}", missing.stdout);
    assert_eq!(
        (check(folder.path(), &["--write"]).await.code, check(folder.path(), &[]).await.code),
        (0, 0)
    );

    let path = folder.path().join("0.1/transactions.json");
    let mut stricter: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let value = &mut stricter["revisions"][0]["value"];
    value["properties"]["fee"] = json!({});
    value["required"].as_array_mut().unwrap().push("fee".into());
    let stricter = stricter.to_string();
    std::fs::write(&path, &stricter).unwrap();
    let refused = check(folder.path(), &["--write"]).await;
    assert!(refused.code == 2 && refused.stdout.contains("`fee` is removed"), "{}", refused.stdout);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), stricter);

    std::fs::write(&path, "<<<<<<< HEAD").unwrap();
    check(folder.path(), &["--write"])
        .await
        .assert_refused(&["transactions.json holds no schemas"]);
}
