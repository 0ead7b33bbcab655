//! A shard's stores, one in each log directory.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::config::BrokerConfig;
use crate::env::{Env, Signal};
use crate::storage::Store;
use crate::types::{ErrorCode, ShardId};

#[derive(Debug, thiserror::Error)]
pub enum DiskFailure {
    #[error("the directory of the metadata log has failed: {0}")]
    Metadata(String),
    #[error("every log directory has failed, the last with {0}")]
    LastDirectory(String),
}

pub struct LogDirs<E: Env> {
    stores: Vec<Rc<Store<E>>>,
    /// Those that could not be opened at the start.
    offline: Vec<PathBuf>,
    progress: Signal,
}

impl<E: Env> LogDirs<E> {
    pub fn new(stores: Vec<Rc<Store<E>>>, offline: Vec<PathBuf>) -> Self {
        Self { stores, offline, progress: Signal::default() }
    }

    pub fn stores(&self) -> &[Rc<Store<E>>] {
        &self.stores
    }

    pub fn offline(&self) -> &[PathBuf] {
        &self.offline
    }

    pub fn find(&self, root: &Path) -> Result<&Rc<Store<E>>, ErrorCode> {
        let is_offline = self.offline.iter().any(|dir| dir == root);
        let found = self.stores.iter().find(|store| store.root == root);
        found.ok_or(if is_offline { ErrorCode::KafkaStorageError } else { ErrorCode::LogDirNotFound })
    }

    /// For a new replica. Each shard starts with another directory, or the first partitions would all go to one.
    pub fn emptiest(&self, shard: ShardId, config: &BrokerConfig) -> &Rc<Store<E>> {
        let in_turn = self.stores.iter().cycle().skip(shard.index()).take(self.stores.len());
        let load =
            |it: &&Rc<Store<E>>| (it.has_failed(), config.is_cordoned(&it.root), it.is_refusing(), it.log_count());
        in_turn.min_by_key(load).expect("there is a log directory")
    }

    /// A log has synced, halted or gone.
    pub fn note_progress(&self) {
        self.progress.notify();
    }

    /// For a condition that only such progress can fulfil.
    pub async fn until(&self, holds: impl FnMut() -> bool) {
        self.progress.until(holds).await;
    }

    /// Gives a reason to exit. As in Kafka, that is when no log directory is left, or when the one with the metadata log
    /// has failed. Only a start recovers a directory, and a supervisor can then give it one.
    pub async fn failed(&self, config: &BrokerConfig) -> DiskFailure {
        let mut failures = FuturesUnordered::from_iter(self.stores.iter().map(async |it| (it, it.failure().await)));
        while let Some((store, cause)) = failures.next().await {
            if config.cluster.is_controller && store.root == config.metadata_log_dir {
                return DiskFailure::Metadata(cause);
            }
            if self.stores.iter().all(|store| store.has_failed_on_any_shard()) {
                return DiskFailure::LastDirectory(cause);
            }
        }
        std::future::pending().await
    }
}
