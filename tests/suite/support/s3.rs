//! An S3 in memory, on loopback, that notes every request and can be slow or full, hang or refuse.
//!
//! It has only what Google's S3 has too, and so no bulk delete. SeaweedFS stands for a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

#[derive(Clone, Debug)]
pub struct S3Request {
    pub method: Method,
    /// Empty for a listing.
    pub key: String,
    pub range: Option<(usize, usize)>,
    /// Of the request's body.
    pub bytes: usize,
}

type HangRule = Arc<dyn Fn(&S3Request) -> bool + Send + Sync>;

pub struct Bucket {
    pub files: Mutex<BTreeMap<String, Bytes>>,
    pub latency: Mutex<Duration>,
    /// It can be read, and stores nothing.
    pub is_full: Mutex<bool>,
    /// The only key id that is let in.
    pub key_id: Mutex<&'static str>,
    requests: Mutex<Vec<S3Request>>,
    hangs: watch::Sender<HangRule>,
}

pub struct TestS3 {
    pub bucket: Arc<Bucket>,
    url: String,
    _stop: oneshot::Sender<()>,
}

impl TestS3 {
    /// It has a thread of its own, so that a busy test does not make it late.
    pub fn start() -> Self {
        let bucket = Arc::new(Bucket {
            files: Mutex::default(),
            latency: Mutex::default(),
            is_full: Mutex::default(),
            key_id: Mutex::new("first-key"),
            requests: Mutex::default(),
            hangs: watch::Sender::new(Arc::new(|_| false)),
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (url, (_stop, stopped)) =
            (format!("http://{}", listener.local_addr().unwrap()), oneshot::channel());
        let router = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let router = router.with_state(bucket.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
                tokio::select! {
                    served = axum::serve(listener, router) => served.unwrap(),
                    _ = stopped => {}
                }
            });
        });
        Self { bucket, url, _stop }
    }

    pub fn env(&self) -> [(&'static str, String); 4] {
        [
            ("ARCHIVE_URL", "s3://chain".into()),
            ("AWS_ENDPOINT_URL", self.url.clone()),
            ("AWS_ACCESS_KEY_ID", "first-key".into()),
            ("AWS_SECRET_ACCESS_KEY", "s3-secret".into()),
        ]
    }

    /// The requests for which `rule` holds get no answer until another rule lets them go.
    pub fn hang(&self, rule: impl Fn(&S3Request) -> bool + Send + Sync + 'static) {
        self.bucket.hangs.send_replace(Arc::new(rule));
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<S3Request> {
        std::mem::take(&mut self.bucket.requests.lock())
    }

    /// Of the requests since the last call, the reads of Parquet and index files, and how many of them differ.
    pub fn take_reads(&self) -> (usize, usize) {
        let mut reads = self.take_requests();
        reads.retain(S3Request::reads_records);
        (reads.len(), BTreeSet::from_iter(reads.iter().map(|it| (&it.key, it.range))).len())
    }
}

impl S3Request {
    pub fn reads_records(&self) -> bool {
        self.method == Method::GET && (self.key.contains("/data/") || self.key.contains("/index/"))
    }
}

async fn answer(
    State(bucket): State<Arc<Bucket>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let text = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let range = text(header::RANGE).strip_prefix("bytes=").and_then(|range| range.split_once('-'));
    let request = S3Request {
        method,
        key: uri.path().trim_start_matches("/chain").trim_start_matches('/').to_owned(),
        range: range.map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap())),
        bytes: body.len(),
    };
    bucket.requests.lock().push(request.clone());
    drop(bucket.hangs.subscribe().wait_for(|hangs| !hangs(&request)).await.map(drop));
    let latency = *bucket.latency.lock();
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    if !text(header::AUTHORIZATION).contains(&format!("Credential={}/", bucket.key_id.lock())) {
        return StatusCode::FORBIDDEN.into_response();
    }
    let mut files = bucket.files.lock();
    match request.method {
        Method::GET if request.key.is_empty() => listing(&files, &uri).into_response(),
        Method::GET | Method::HEAD => match files.get(&request.key) {
            Some(file) => part_of(file, request.range),
            None => StatusCode::NOT_FOUND.into_response(),
        },
        Method::PUT if *bucket.is_full.lock() => StatusCode::INSUFFICIENT_STORAGE.into_response(),
        Method::PUT if !headers.contains_key("x-amz-copy-source") => {
            files.insert(request.key, body);
            [(header::ETAG, "\"1\"")].into_response()
        }
        Method::DELETE => {
            files.remove(&request.key);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => StatusCode::BAD_REQUEST.into_response(),
    }
}

fn part_of(file: &Bytes, range: Option<(usize, usize)>) -> Response {
    let Some((first, last)) = range else { return file.clone().into_response() };
    if first >= file.len() {
        return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
    }
    let last = last.min(file.len() - 1);
    let range = [(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", file.len()))];
    (StatusCode::PARTIAL_CONTENT, range, file.slice(first..=last)).into_response()
}

fn listing(files: &BTreeMap<String, Bytes>, uri: &Uri) -> String {
    let mut query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let prefix = query.find(|(name, _)| name == "prefix").unwrap_or_default().1;
    let entries = files.iter().filter(|(key, _)| key.starts_with(&*prefix)).map(|(key, file)| {
        let modified = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
        format!("<Contents><Key>{key}</Key><Size>{}</Size>{modified}</Contents>", file.len())
    });
    format!("<ListBucketResult>{}</ListBucketResult>", entries.collect::<String>())
}
