//! Each way into NATS, for the publisher, the commands and the client.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fuelcast::Options;
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use serde_json::{Value, json};

use super::{publish_and_read, rig};
use crate::support::nats::{Nats, free_port};
use crate::support::process::Env;
use crate::support::rig::Rig;

async fn refusal(rig: &Rig, url: &str, env: Env<'_>, words: &[&str]) -> String {
    let ended = rig.run(&[&[("NATS_URL", url)], env].concat()).ended().await;
    ended.assert_refused(words);
    ended.stderr
}

#[tokio::test]
async fn by_token() {
    let (rig, nats) =
        (rig().await, Nats::with_config("authorization { token: right-secret }").await);
    let options = Options::default().token("right-secret");
    let mut said = format!("{options:?}");
    said += &refusal(&rig, &nats.url(), &[("NATS_TOKEN", "wrong-secret")], &["credentials"]).await;
    said += &publish_and_read(&rig, &nats.url(), &[("NATS_TOKEN", "right-secret")], options).await;
    assert!(!said.contains("secret"), "{said}");
}

#[tokio::test]
async fn by_user_and_password() {
    let nats = Nats::with_config("authorization { user: fuel, password: right-secret }").await;
    let (rig, user) = (rig().await, ("NATS_USER", "fuel"));
    let options = Options::default().user_and_password("fuel", "right-secret");
    let mut said =
        refusal(&rig, &nats.url(), &[user, ("NATS_PASSWORD", "wrong-secret")], &["credentials"])
            .await;
    said += &refusal(&rig, &nats.url(), &[user], &["NATS_PASSWORD"]).await;
    said += &refusal(
        &rig,
        &nats.url(),
        &[user, ("NATS_PASWORD", "secret")],
        &["Did you mean NATS_PASSWORD"],
    )
    .await;
    said +=
        &publish_and_read(&rig, &nats.url(), &[user, ("NATS_PASSWORD", "right-secret")], options)
            .await;
    assert!(!said.contains("secret"), "{said}");
}

#[tokio::test]
async fn by_nkey() {
    let (rig, user) = (rig().await, KeyPair::new_user());
    let nats = Nats::with_config(&format!(
        "authorization {{ users: [{{ nkey: {} }}] }}",
        user.public_key()
    ))
    .await;
    let (seed, stranger) = (user.seed().unwrap(), KeyPair::new_user().seed().unwrap());
    let file = rig.folder.path().join("user.nk");
    std::fs::write(&file, format!("{seed}\r\n")).unwrap();

    let mut said = refusal(&rig, &nats.url(), &[("NATS_NKEY", &stranger)], &["credentials"]).await;
    said += &refusal(&rig, &nats.url(), &[("NATS_NKEY", &seed[..50])], &["NATS_NKEY"]).await;
    let env = [("NATS_NKEY", file.to_str().unwrap())];
    said += &publish_and_read(&rig, &nats.url(), &env, Options::default().nkey(&seed)).await;
    assert!(!said.contains(&seed[..40]) && !said.contains(&stranger), "{said}");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let part = |value: Value| URL_SAFE_NO_PAD.encode(value.to_string());
    let body = json!({ "exp": claims["exp"].as_u64().unwrap_or(0), "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let signed = format!("{}.{}", part(json!({ "typ": "JWT", "alg": "ed25519-nkey" })), part(body));
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn by_creds_file() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let unlimited = json!({
        "subs": -1, "data": -1, "payload": -1, "conn": -1,
        "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
    });
    let config = format!(
        "operator: {}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload {{ {1}: {2}, {3}: {4} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": unlimited })),
    );
    let (rig, nats, seed) = (rig().await, Nats::with_config(&config).await, user.seed().unwrap());
    let creds_until = |expires: u64| {
        format!(
            "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n",
            jwt(
                &account,
                &user,
                json!({ "type": "user", "subs": -1, "data": -1, "payload": -1, "exp": expires })
            )
        )
    };
    let creds = creds_until(0);
    let file = rig.folder.path().join("user.creds");
    std::fs::write(&file, format!("\u{feff}{}", creds.replace('\n', "\r\n"))).unwrap();

    let mut said = refusal(&rig, &nats.url(), &[], &["credentials"]).await;
    said +=
        &refusal(&rig, &nats.url(), &[("NATS_CREDS", &creds)], &["NATS_CREDS", "not its content"])
            .await;
    said += &refusal(&rig, &nats.url(), &[("NATS_CREDS", &rig.env_file())], &["no user JWT"]).await;
    let env = [("NATS_CREDS", file.to_str().unwrap())];
    said += &publish_and_read(&rig, &nats.url(), &env, Options::default().creds_file(&file)).await;
    assert!(!said.contains(&seed), "{said}");

    std::fs::write(&file, creds_until(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 6))
        .unwrap();
    let publisher = rig.run(&[env[0], ("NATS_URL", &nats.url())]);
    publisher.logs("Renew the credentials").await;
    assert_eq!(publisher.get("/readyz").await.0, 503);
    std::fs::write(&file, creds).unwrap();
    rig.write_env_file("LOGS_REPUBLISH_COUNT=2");
    publisher.logs("job 2 is finished").await;
}

fn authority(name: &str) -> CertifiedIssuer<'static, rcgen::KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn by_tls_with_a_private_ca_and_a_client_certificate() {
    let (rig, second) = (rig().await, rig().await);
    let save = |name: &str, pem: String| {
        let path = rig.folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    let issuer = authority("ca");
    let (ca, other_ca) =
        (save("ca.pem", issuer.pem()), save("other.pem", authority("other").pem()));
    let [(server, server_key), (cert, key)] = ["server", "client"].map(|name| {
        let (params, key) =
            (CertificateParams::new(["127.0.0.1".into()]), rcgen::KeyPair::generate().unwrap());
        let signed = params.unwrap().signed_by(&key, &issuer).unwrap();
        (
            save(&format!("{name}.pem"), signed.pem()),
            save(&format!("{name}.key"), key.serialize_pem()),
        )
    });
    let config = format!(
        "tls {{ cert_file: {server:?}, key_file: {server_key:?}, ca_file: {ca:?}, verify: true, timeout: 20 }}"
    );
    let nats = Nats::with_config(&config).await;
    let url = nats.url().replace("nats://", "tls://");

    let env = [("NATS_CERT", &*cert), ("NATS_KEY", &key), ("NATS_CA", &ca)];
    refusal(&rig, &url, &[&env[..], &[("NATS_CA", &other_ca)]].concat(), &["NATS_CA"]).await;
    refusal(&rig, &url, &[&env[..], &[("NATS_KEY", &cert)]].concat(), &["NATS_KEY", "private key"])
        .await;
    rig.start(&["status"], &[("NATS_URL", &url), env[2]])
        .ended()
        .await
        .assert_refused(&["cannot connect"]);
    let options = Options::default().ca_file(&ca).client_certificate(&cert, &key);
    assert!(!publish_and_read(&rig, &url, &env, options).await.contains("PRIVATE KEY"));

    // 2.9 cannot shake hands first.
    let is_first = crate::support::nats::version().minor > 9;
    let (pair, port) =
        (format!("cert_file: {server:?}, key_file: {server_key:?}, timeout: 20"), free_port());
    let first = if is_first { ", handshake_first: true" } else { "" };
    let nats = Nats::with_config(&format!(
        "tls {{ {pair}{first} }}\nwebsocket {{ listen: 127.0.0.1:{port}, tls {{ {pair} }} }}"
    ))
    .await;
    if is_first {
        rig.start(&["status"], &[("NATS_URL", &nats.url()), env[2]])
            .ended()
            .await
            .assert_refused(&["NATS_TLS_FIRST=true"]);
    }
    let options = Options::default().ca_file(&ca);
    publish_and_read(
        &second,
        &nats.url(),
        &[env[2], ("NATS_TLS_FIRST", &is_first.to_string())],
        options.clone().tls_first(is_first),
    )
    .await;
    let client = options.connect(&format!("wss://127.0.0.1:{port}")).await.unwrap();
    assert_eq!(client.changelog("logs").await.unwrap().len(), 1);
}

#[tokio::test]
async fn through_a_leaf_node_to_a_jetstream_domain() {
    let port = free_port();
    let hub = Nats::in_domain("hub", &format!("leafnodes {{ listen: 127.0.0.1:{port} }}")).await;
    let leaf = Nats::in_domain(
        "leaf",
        &format!("leafnodes {{ remotes: [{{ url: \"nats://127.0.0.1:{port}\" }}] }}"),
    )
    .await;
    let options = Options::default().jetstream_domain("hub");
    publish_and_read(&rig().await, &leaf.url(), &[("NATS_DOMAIN", "hub")], options).await;

    let streams_at = async |nats: &Nats| {
        crate::support::buckets::Buckets::connect(&nats.url()).await.nats_streams().await
    };
    assert!(streams_at(&hub).await.contains(&"KV_fuel_logs_0_1".into()));
    assert_eq!(streams_at(&leaf).await, [""; 0]);

    // A second deployment, in the leaf's own domain.
    let second = rig().await;
    refusal(&second, &leaf.url(), &[], &["another JetStream domain", "BUCKET_PREFIX"]).await;
    assert_eq!(streams_at(&leaf).await, [""; 0]);
    let options = Options::default().bucket_prefix("edge");
    publish_and_read(&second, &leaf.url(), &[("BUCKET_PREFIX", "edge")], options).await;
}
