//! A `fuelcast serve`, as an HTTP client meets it.

use serde_json::Value;

use super::process::Process;
use super::{PATIENCE, until, until_true};

pub struct Served {
    pub process: Process,
    /// With the version's prefix.
    pub url: String,
    pub http: reqwest::Client,
}

impl Served {
    /// Returns once it is ready.
    pub async fn of(process: Process) -> Self {
        let url =
            async || Some(process.log().split_once("DApps at ")?.1.split_once("/\n")?.0.to_owned());
        let url = until("the service's address", url).await;
        until_true("readiness", async || process.get("/readyz").await.0 == 200).await;
        // A service that is short of connections closes one that has been idle for twice as long.
        let http = reqwest::Client::builder().pool_idle_timeout(std::time::Duration::from_secs(5));
        Self { process, url, http: http.no_proxy().no_gzip().tls_certs_only([]).build().unwrap() }
    }

    pub fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    pub fn request(&self, path: &str) -> reqwest::RequestBuilder {
        self.http.get(format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> (u16, Value) {
        let response = self.request(path).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub async fn ok(&self, path: &str) -> Value {
        let (status, answer) = self.get(path).await;
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    pub async fn subscribe(&self, query: &str, last_event_id: &str) -> EventSource {
        EventSource::of(
            self.request(&format!("/subscribe?{query}")).header("Last-Event-ID", last_event_id),
        )
        .await
    }
}

pub struct EventSource {
    response: reqwest::Response,
    unread: Vec<u8>,
    pub last_id: String,
}

impl EventSource {
    pub async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, unread: Vec::new(), last_id: String::new() }
    }

    /// The id of the event with which a subscription from the tip starts.
    pub async fn first_id(mut self) -> String {
        while self.last_id.is_empty() {
            let _ =
                tokio::time::timeout(std::time::Duration::from_millis(50), self.next_text()).await;
        }
        self.last_id
    }

    /// The `data` of the next event that has any.
    pub async fn next_text(&mut self) -> Option<String> {
        loop {
            let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") else {
                let chunk = tokio::time::timeout(PATIENCE, self.response.chunk()).await.unwrap();
                self.unread.extend(chunk.ok()??);
                continue;
            };
            let event = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            // Firefox ignores an event that has no data, and its id with it.
            let Some(data) = field("data: ") else { continue };
            field("id: ").inspect(|id| self.last_id = id.to_string());
            if field("event: ") != Some("start") {
                return Some(data.to_owned());
            }
        }
    }

    /// The records and corrections up to the next progress at `height`.
    pub async fn up_to(&mut self, height: u32) -> Vec<Value> {
        let events = self.up_to_or_end(height).await;
        events.unwrap_or_else(|events| panic!("it has ended after {:?}", events.last()))
    }

    /// The same. If the response ends first, the error has the events that came.
    pub async fn up_to_or_end(&mut self, height: u32) -> Result<Vec<Value>, Vec<Value>> {
        let mut events = Vec::new();
        loop {
            let text =
                tokio::time::timeout(PATIENCE, self.next_text()).await.expect("no event came");
            let Some(text) = text else { return Err(events) };
            let event: Value = serde_json::from_str(&text).unwrap();
            match event["event"].as_str().unwrap() {
                "progress" if event["height"] == height => return Ok(events),
                "progress" => {}
                _ => events.push(event),
            }
        }
    }
}
