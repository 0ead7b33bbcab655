//! Decides when failed disks end the process. As in Kafka, that is when no log directory is left, or when the one with
//! the metadata log has failed. Only a start recovers a directory, and a supervisor can then give it one.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Shard;
use crate::env::Env;

#[derive(Debug, thiserror::Error)]
pub enum DiskFailure {
    #[error("the directory of the metadata log has failed: {0}")]
    Metadata(String),
    #[error("every log directory has failed, the last with {0}")]
    LastDirectory(String),
}

impl<E: Env> Shard<E> {
    /// Gives a reason to exit.
    pub async fn failed(&self) -> DiskFailure {
        let stores = self.stores.borrow().clone();
        let mut failures = FuturesUnordered::from_iter(stores.iter().map(async |store| (store, store.failure().await)));
        while let Some((store, cause)) = failures.next().await {
            if self.config.cluster.is_controller && store.root == self.config.metadata_log_dir {
                return DiskFailure::Metadata(cause);
            }
            if stores.iter().all(|store| store.has_failed_on_any_shard()) {
                return DiskFailure::LastDirectory(cause);
            }
        }
        std::future::pending().await
    }
}
