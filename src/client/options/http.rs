//! How a client connects to a service's URL.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use url::Url;

use super::{Options, VersionChoice, newest_live};
use crate::batches::{Origin, PublishedVersion};
use crate::client::{Client, Error};
use crate::layout::ApiVersion;
use crate::reader::remote::{Http, Remote};
use crate::util::http;
use crate::util::text::excerpt;

const USUAL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct HttpOptions {
    headers: HeaderMap,
    /// The name of a header that cannot be sent.
    bad_header: Option<String>,
    patience: Option<Duration>,
}

impl Options {
    /// Sends a header with each request to a service's URL, such as a gateway's key. Defaults to `FUELCAST_HEADER`.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        match http::header(name, value) {
            Some((name, value)) => drop(self.http.headers.append(name, value)),
            // All after a colon may be the value, given in the wrong place.
            None => self.http.bad_header = name.split(':').next().map(excerpt),
        }
        self
    }

    pub(crate) fn headers(mut self, headers: HeaderMap) -> Self {
        self.http.headers = headers;
        self
    }

    /// For how long a request to a service's URL is tried again, while the service is away or busy. Defaults to
    /// 30 s. A subscription that has started waits however long it takes.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.http.patience = Some(patience);
        self
    }

    pub(crate) async fn connect_to_service(self, url: &Url) -> Result<Client, Error> {
        let (http, named) = Http::new(url, &self.checked_headers()?)?;
        let patience = self.http.patience.unwrap_or(USUAL_PATIENCE);
        let remote = Remote { transport: Arc::new(http), patience };
        let wanted = match (named, self.version) {
            (Some(named), Some(VersionChoice::Exactly(asked))) if named != asked => {
                let problem = format!("the URL is of API version {named}, and not of {asked}");
                return Err(Error::invalid(problem));
            }
            (Some(named), _) => Some(named),
            (None, _) => match self.version()? {
                VersionChoice::Exactly(version) => Some(version),
                VersionChoice::NewestLive => None,
            },
        };
        let about = remote.about(wanted.unwrap_or(ApiVersion::CURRENT)).await?;
        let origin = Origin::Service { remote, bucket_prefix: about.bucket_prefix };
        let version = match wanted {
            Some(version) => version,
            None => newest_live(&origin, &about.versions).await?,
        };
        let client = Client::of(PublishedVersion { origin, version }).await?;
        if wanted.is_some_and(|wanted| wanted != about.version) {
            let advice = format!("The service at this URL gives API version {}", about.version);
            return Err(Error::NotPublished { bucket: client.buckets().data("*"), advice });
        }
        Ok(client)
    }

    fn checked_headers(&self) -> Result<HeaderMap, Error> {
        if let Some(name) = &self.http.bad_header {
            return Err(Error::invalid(format!(
                "the name or the value of the header {name} is not valid"
            )));
        }
        match self.variable("FUELCAST_HEADER").filter(|_| self.http.headers.is_empty()) {
            Some(text) => http::headers(&text).map_err(|allowed| {
                Error::invalid(format!("FUELCAST_HEADER is not valid. Allowed: {allowed}"))
            }),
            None => Ok(self.http.headers.clone()),
        }
    }
}
