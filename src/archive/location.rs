//! `ARCHIVE_URL`: a folder, or a place in an S3 bucket.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::credentials::{FollowedKeys, ReadVariables};
use super::files::{Files, StoredFiles};
use crate::util::Failure;

/// The callers try again for ever, and say meanwhile what is wrong.
const QUIET_RETRIES: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

/// How to log in to S3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum S3Login {
    #[default]
    Keys,
    /// Whatever the machine, pod or task has been given.
    Role,
    Anonymous,
}

impl Location {
    /// The error says what is allowed.
    pub fn parse(text: &str) -> Result<Self, String> {
        let allowed = || "a folder, file:///path or s3://bucket/prefix".to_owned();
        if !text.contains("://") {
            return Ok(Self::Folder(text.into()));
        }
        let url = Url::parse(text).map_err(|_| allowed())?;
        let is_plain =
            url.username().is_empty() && url.password().is_none() && url.port().is_none();
        match (url.scheme(), url.host_str()) {
            _ if !is_plain || url.query().or(url.fragment()).is_some() => Err(allowed()),
            ("file", _) => url.to_file_path().map(Self::Folder).map_err(|()| allowed()),
            ("s3", Some(bucket)) => {
                let prefix =
                    object_store::path::Path::from_url_path(url.path()).map_err(|_| allowed())?;
                Ok(Self::S3 { bucket: bucket.to_owned(), prefix: prefix.into() })
            }
            _ => Err(allowed()),
        }
    }

    /// Two spellings of one folder are the same place.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let real = |location: &Self| match location {
            Self::Folder(folder) => Self::Folder(folder.canonicalize().unwrap_or(folder.clone())),
            Self::S3 { .. } => location.clone(),
        };
        real(self) == real(other)
    }

    pub fn make_folder(&self) -> Result<(), Failure> {
        let Self::Folder(folder) = self else { return Ok(()) };
        std::fs::create_dir_all(folder).map_err(|error| no_folder(folder, error))
    }

    /// `variables` are the settings, of which S3 takes those that start with `AWS_`. Its keys then follow
    /// `read_again`. Nothing is contacted yet.
    pub fn open(
        &self,
        login: S3Login,
        variables: &BTreeMap<String, String>,
        read_again: ReadVariables,
    ) -> Result<Arc<dyn Files>, Failure> {
        let (name, store): (String, Arc<dyn ObjectStore>) = match self {
            Self::Folder(folder) => {
                let store = LocalFileSystem::new_with_prefix(folder)
                    .map_err(|error| no_folder(folder, error))?;
                (
                    folder.display().to_string(),
                    Arc::new(store.with_fsync(true).with_automatic_cleanup(true)),
                )
            }
            Self::S3 { bucket, prefix } => {
                let mut builder = s3(login, variables)?.with_bucket_name(bucket);
                if let Some(keys) = s3_keys(variables) {
                    builder =
                        builder.with_credentials(Arc::new(FollowedKeys::new(keys, read_again)));
                }
                let store = builder.build().map_err(Failure::of)?;
                let prefix = object_store::path::Path::parse(prefix).map_err(Failure::of)?;
                let name = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
                (name, Arc::new(PrefixStore::new(store, prefix)))
            }
        };
        let folder = if let Self::Folder(folder) = self { Some(folder.clone()) } else { None };
        Ok(Arc::new(StoredFiles::new(name, store, folder)))
    }
}

fn no_folder(folder: &Path, error: impl std::error::Error + Send + Sync + 'static) -> Failure {
    Failure::caused_by(
        format!("ARCHIVE_URL={} cannot be used as a folder: {error}", folder.display()),
        error,
    )
}

/// `None` unless the variables have both keys, and can all be used.
pub(super) fn s3_keys(variables: &BTreeMap<String, String>) -> Option<AwsCredential> {
    let builder = s3(S3Login::Keys, variables).ok()?;
    Some(AwsCredential {
        key_id: builder.get_config_value(&Key::AccessKeyId)?,
        secret_key: builder.get_config_value(&Key::SecretAccessKey)?,
        token: builder.get_config_value(&Key::Token),
    })
}

fn s3(login: S3Login, variables: &BTreeMap<String, String>) -> Result<AmazonS3Builder, Failure> {
    let mut builder = AmazonS3Builder::new()
        .with_retry(RetryConfig { max_retries: QUIET_RETRIES, ..RetryConfig::default() })
        // Each request has a deadline of its own, by its size.
        .with_client_options(ClientOptions::new().with_timeout_disabled().with_allow_http(true))
        // The library would send even one delete as a bulk request, which Google's S3 and others do not have.
        .with_disable_bulk_delete(true);
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, value);
        }
    }
    let endpoint =
        builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
    if endpoint.is_some_and(|url| {
        !Url::parse(&url).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
    }) {
        return Err("AWS_ENDPOINT_URL is no URL. Allowed: one such as http://127.0.0.1:8333".into());
    }
    // They go into headers, and the library panics at what a header cannot hold.
    for (key, name) in [
        (Key::AccessKeyId, "ACCESS_KEY_ID"),
        (Key::Token, "SESSION_TOKEN"),
        (Key::Region, "REGION"),
    ] {
        if builder
            .get_config_value(&key)
            .is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(format!("AWS_{name} has a space or a character that is not ASCII").into());
        }
    }
    let has_keys = [Key::AccessKeyId, Key::SecretAccessKey]
        .iter()
        .all(|key| builder.get_config_value(key).is_some());
    match login {
        S3Login::Anonymous => Ok(builder.with_skip_signature(true)),
        // Without keys the library asks the cloud's metadata address, and has no switch against that.
        S3Login::Keys if !has_keys => Err("ARCHIVE_URL is on S3, and there are no keys. Set AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY, or ARCHIVE_S3_LOGIN=role for the machine's own role, or ARCHIVE_S3_LOGIN=anonymous"
            .into()),
        S3Login::Keys | S3Login::Role => Ok(builder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_a_folder_or_a_bucket() {
        let folder = |path: &str| Ok(Location::Folder(path.into()));
        assert_eq!(Location::parse("old blocks/#1"), folder("old blocks/#1"));
        assert_eq!(Location::parse("file:///var/old%20blocks"), folder("/var/old blocks"));
        assert_eq!(
            Location::parse("s3://chain/fuel/main/"),
            Ok(Location::S3 { bucket: "chain".into(), prefix: "fuel/main".into() })
        );
        for refused in [
            "gs://chain",
            "s3://",
            "s3://key:secret@chain",
            "s3://host:8333/chain",
            "file://data/archive",
        ] {
            assert!(Location::parse(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn no_client_is_made_without_both_keys() {
        let variables = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        assert!(
            s3(S3Login::Keys, &variables).unwrap_err().message.contains("ARCHIVE_S3_LOGIN=role")
        );
    }
}
