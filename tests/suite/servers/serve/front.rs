//! The service's front page, and the examples of its OpenAPI document. Chromium follows the page's links in
//! `clients/typescript/test/front-page.test.ts`.

use serde_json::Value;

use super::serve;
use crate::support::rig::{Rig, all_streams};

#[tokio::test]
async fn each_example_is_the_answer_to_its_example_parameters() {
    let rig = Rig::new(1, &all_streams()).await;
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let document = served.ok("/openapi.json").await;
    let mut compared = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let (mut path, get) = (path.replace("/v0.1", "") + "?", &operations["get"]);
        for parameter in
            get["parameters"].as_array().unwrap().iter().filter(|it| !it["example"].is_null())
        {
            let value = parameter["example"].to_string().replace(['"', '[', ']'], "");
            path = match (parameter["in"].as_str().unwrap(), parameter["name"].as_str().unwrap()) {
                ("path", name) => path.replace(&format!("{{{name}}}"), &value),
                (_, name) => format!("{path}{name}={value}&"),
            };
        }
        let content = &get["responses"]["200"]["content"];
        if let Some(events) = content["text/event-stream"]["example"].as_str() {
            let (_, query) = path.split_once('?').unwrap();
            let first = events.lines().find_map(|line| line.strip_prefix("data: ")).unwrap();
            let given = served.subscribe(query, "").await.up_to(1).await;
            assert_eq!(given[0], serde_json::from_str::<Value>(first).unwrap());
        } else if !path.contains("openapi") {
            let mut answers =
                [content["application/json"]["example"].clone(), served.ok(&path).await];
            for answer in &mut answers {
                for opaque in ["next", "cursor"] {
                    answer.get_mut(opaque).into_iter().for_each(|it| *it = it.is_string().into());
                }
            }
            assert_eq!(answers[0], answers[1], "{path}");
            compared += 1;
        }
    }
    assert_eq!(compared, 13);
}

#[tokio::test]
async fn the_front_page_keeps_a_strangers_host_out_of_its_commands_and_says_when_nats_is_away() {
    let mut rig = Rig::new(3, &["blocks"]).await;
    let served = serve(&rig, &[]).await;
    let page = async |host: &str| {
        let answer = served.request("/").header("x-forwarded-host", host).send().await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    assert!(page("a").await.1.contains("Nothing is published yet"));

    let _publisher = rig.running(&[]).await;
    let shows = async |host: &str, text: &str| {
        crate::support::until_true(text, async || page(host).await.1.contains(text)).await;
    };
    shows("fuel.example:81", ">http://fuel.example:81</span>' fuelcast tail blocks").await;
    shows("a';touch x;'", ">http://HOST</span>' fuelcast tail blocks").await;

    rig.nats().kill();
    shows("a", "Nothing can be answered now").await;
    assert_eq!(page("a").await.0, 503);
}
