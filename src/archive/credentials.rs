//! S3 keys expire, so they are read from the settings again while the process runs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::location::s3_keys;

const READ_INTERVAL: Duration = Duration::from_secs(1);

/// Reads the settings as they are now. `None` if they cannot be read.
pub type ReadVariables = Arc<dyn Fn() -> Option<BTreeMap<String, String>> + Send + Sync>;

/// The keys that the settings last had. Settings that are broken, or have lost their keys, change nothing.
pub(super) struct FollowedKeys {
    read_variables: ReadVariables,
    keys: Mutex<Arc<AwsCredential>>,
    read_at: Mutex<Instant>,
}

impl FollowedKeys {
    pub fn new(keys: AwsCredential, read_variables: ReadVariables) -> Self {
        Self { read_variables, keys: Mutex::new(keys.into()), read_at: Mutex::new(Instant::now()) }
    }

    /// True for one caller in each interval.
    fn is_read_due(&self) -> bool {
        let mut read_at = self.read_at.lock();
        let is_due = read_at.elapsed() >= READ_INTERVAL;
        if is_due {
            *read_at = Instant::now();
        }
        is_due
    }
}

impl fmt::Debug for FollowedKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the keys in the settings")
    }
}

#[async_trait]
impl CredentialProvider for FollowedKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        if self.is_read_due() {
            let read = self.read_variables.clone();
            let keys = tokio::task::spawn_blocking(move || s3_keys(&read()?)).await;
            if let Some(keys) = keys.ok().flatten().filter(|keys| *keys != **self.keys.lock()) {
                tracing::info!("the archive's store is now asked with the new keys in ENV_FILE");
                *self.keys.lock() = keys.into();
            }
        }
        Ok(self.keys.lock().clone())
    }
}
