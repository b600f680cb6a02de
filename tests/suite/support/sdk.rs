//! The scripts in `tests/sdk`, which use Fuel's TypeScript SDK.

/// What one of them prints.
pub async fn run(script: &str, args: &[&str]) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk");
    let mut node = tokio::process::Command::new("node");
    let ended = node.current_dir(folder).arg(script).args(args).kill_on_drop(true).output();
    let ended = tokio::time::timeout(super::PATIENCE, ended).await.unwrap().unwrap();
    assert!(ended.status.success(), "{script}: {}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}
