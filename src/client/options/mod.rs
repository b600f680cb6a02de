//! How a client connects, and to which deployment.

#[cfg(feature = "http")]
mod http;

use std::path::PathBuf;

use super::{Client, Error};
use crate::batches::{Origin, PublishedVersion};
use crate::layout::{ApiVersion, Buckets, VersionInfo, VersionStatus};
use crate::reader::Registry;
use crate::reader::nats::{Access, Api, Secret};
use crate::streams;
use crate::util::text::excerpt;
use crate::util::urls;

/// Which deployment a [`Client`] reads, and how it is let in.
///
/// What is not set here comes from the variables that the publisher reads, which each method names.
/// A program that connects to servers of its users' choice should start from [`Self::without_environment`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    version: Option<VersionChoice>,
    bucket_prefix: Option<String>,
    access: Access,
    #[cfg(feature = "http")]
    http: http::HttpOptions,
    ignores_environment: bool,
}

#[derive(Clone, Copy, Debug)]
enum VersionChoice {
    Exactly(ApiVersion),
    NewestLive,
}

impl Options {
    /// Options that read no variable, so that the process's own `NATS_TOKEN` and the like are sent to no server.
    pub fn without_environment() -> Self {
        Self { ignores_environment: true, ..Self::default() }
    }

    /// Defaults to `API_VERSION`, and then to [`ApiVersion::CURRENT`].
    pub fn api_version(self, version: ApiVersion) -> Self {
        Self { version: Some(VersionChoice::Exactly(version)), ..self }
    }

    /// Takes the newest version that is live at the time of connecting, and whose every stream this
    /// build can read. A [`Cursor`](crate::Cursor) belongs to one version.
    pub fn newest_live_version(self) -> Self {
        Self { version: Some(VersionChoice::NewestLive), ..self }
    }

    /// Defaults to `BUCKET_PREFIX`, and then to `fuel`.
    pub fn bucket_prefix(self, prefix: impl Into<String>) -> Self {
        Self { bucket_prefix: Some(prefix.into()), ..self }
    }

    /// Logs in with a `.creds` file. Defaults to `NATS_CREDS`.
    pub fn creds_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.access.creds_file = Some(path.into());
        self
    }

    /// Logs in with an nkey's seed, or the path of a file that holds one. Defaults to `NATS_NKEY`.
    pub fn nkey(mut self, seed: impl Into<String>) -> Self {
        self.access.nkey = Some(Secret(seed.into()));
        self
    }

    /// Logs in with a token. Defaults to `NATS_TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(Secret(token.into()));
        self
    }

    /// Logs in as a user. Defaults to `NATS_USER` and `NATS_PASSWORD`.
    pub fn user_and_password(
        mut self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        (self.access.user, self.access.password) =
            (Some(user.into()), Some(Secret(password.into())));
        self
    }

    /// Requires TLS, and trusts the certificates in this PEM file. Defaults to `NATS_CA`.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.access.ca_file = Some(path.into());
        self
    }

    /// Requires TLS, and shows this certificate. Both files are PEM. Defaults to `NATS_CERT` and `NATS_KEY`.
    pub fn client_certificate(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        (self.access.cert_file, self.access.key_file) = (Some(cert.into()), Some(key.into()));
        self
    }

    /// Starts with the TLS handshake, as a server with `handshake_first` requires. Defaults to `NATS_TLS_FIRST`.
    pub fn tls_first(mut self, is_first: bool) -> Self {
        self.access.tls_first = Some(is_first.to_string());
        self
    }

    /// What the subjects of its replies start with, in the place of `_INBOX`. Defaults to `NATS_INBOX_PREFIX`.
    pub fn inbox_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.access.inbox_prefix = Some(prefix.into());
        self
    }

    /// The JetStream domain that holds the buckets. Defaults to `NATS_DOMAIN`.
    pub fn jetstream_domain(mut self, domain: impl Into<String>) -> Self {
        self.access.domain = Some(domain.into());
        self
    }

    /// Connects to one NATS URL, or to one of several with commas between. A URL may hold
    /// `user:password@` or `token@`. A connection that was made once is restored whenever it breaks.
    ///
    /// With the feature `http` it also takes the `http://` or `https://` URL of a `fuelcast serve`, with or without
    /// a version such as `/v0.1`. The options for NATS and the bucket prefix then do not apply.
    ///
    /// A retired version is an [`Error::Retired`]. One that is syncing or deprecated logs a warning
    /// through `tracing`, and [`Client::versions`] says the same to a program.
    pub async fn connect(self, url: &str) -> Result<Client, Error> {
        if let Ok(_service) = urls::service(url.trim()) {
            #[cfg(feature = "http")]
            return self.connect_to_service(&_service).await;
            #[cfg(not(feature = "http"))]
            return Err(Error::invalid(
                "a service's URL needs the Cargo feature `http` of fuelcast",
            ));
        }
        let (wanted, prefix) = self.deployment()?;
        let urls = urls::list(url, urls::nats)
            .map_err(|problem| Error::invalid(format!("the NATS URL {problem}")))?;
        open(Api::connect(&urls, &self.access()).await?, wanted, prefix).await
    }

    /// The same over a connection that the caller has made, so the options for logging in do not apply.
    /// [`async_nats`](crate::async_nats) is the version of that crate which this takes.
    pub async fn connect_over(self, connection: async_nats::Client) -> Result<Client, Error> {
        let ((wanted, prefix), access) = (self.deployment()?, self.access());
        access.check_domain().map_err(Error::invalid)?;
        open(Api::over(connection, access.domain.as_deref()), wanted, prefix).await
    }

    fn variable(&self, name: &str) -> Option<String> {
        let text = std::env::var(name).ok().filter(|_| !self.ignores_environment)?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn access(&self) -> Access {
        self.access.clone().or_variables(|name| self.variable(name))
    }

    fn version(&self) -> Result<VersionChoice, Error> {
        Ok(match (self.version, self.variable("API_VERSION")) {
            (Some(wanted), _) => wanted,
            (None, Some(text)) => VersionChoice::Exactly(text.parse().map_err(|error| {
                Error::invalid(format!("API_VERSION={}: {error}", excerpt(&text)))
            })?),
            (None, None) => VersionChoice::Exactly(ApiVersion::CURRENT),
        })
    }

    /// The version and the bucket prefix.
    fn deployment(&self) -> Result<(VersionChoice, String), Error> {
        let wanted = self.version()?;
        let prefix = self.bucket_prefix.clone().or_else(|| self.variable("BUCKET_PREFIX"));
        let prefix = prefix.unwrap_or(Buckets::DEFAULT_PREFIX.into());
        if !Buckets::is_valid_prefix(&prefix) {
            let (prefix, rule) = (excerpt(&prefix), Buckets::PREFIX_RULE);
            return Err(Error::invalid(format!("the bucket prefix {prefix} is not {rule}")));
        }
        Ok((wanted, prefix))
    }
}

async fn open(api: Api, wanted: VersionChoice, prefix: String) -> Result<Client, Error> {
    let registry = Registry::new(api, &prefix);
    let version = match wanted {
        VersionChoice::Exactly(version) => version,
        VersionChoice::NewestLive => {
            newest_live(&Origin::Nats(registry.clone()), &registry.all().await?).await?
        }
    };
    Client::of(PublishedVersion { origin: Origin::Nats(registry), version }).await
}

/// The newest of `all` that is live, that `origin` gives, and whose streams this build can read.
async fn newest_live(origin: &Origin, all: &[VersionInfo]) -> Result<ApiVersion, Error> {
    for info in all.iter().rev().filter(|info| info.status == VersionStatus::Live) {
        let live = PublishedVersion { origin: origin.clone(), version: info.version };
        let is_given = match live.remote() {
            Some(remote) => remote.about(info.version).await?.version == info.version,
            None => true,
        };
        if is_given && live.is_readable_as(&streams::schemas()).await? {
            return Ok(info.version);
        }
    }
    Err(Error::NoLiveVersion { alternatives: VersionInfo::alternatives(all.iter()) })
}
