//! Removes the directories of deleted partitions. However many there are, they take one of the shard's helper threads.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tracing::warn;

use crate::env::{Env, Priority, Signal};
use crate::storage::context::Context;
use crate::storage::{At, StorageError, if_present, patiently};

#[derive(Default)]
pub struct Sweeper {
    dirs: RefCell<Vec<PathBuf>>,
    added: Signal,
}

impl Sweeper {
    pub fn start<E: Env>(cx: &Rc<Context<E>>) -> Rc<Self> {
        let sweeper = Rc::new(Self::default());
        cx.env.spawn(Priority::Background, sweeper.clone().sweep_forever(cx.clone()));
        sweeper
    }

    pub fn add(&self, dirs: impl IntoIterator<Item = PathBuf>) {
        self.dirs.borrow_mut().extend(dirs);
        self.added.notify();
    }

    async fn sweep_forever<E: Env>(self: Rc<Self>, cx: Rc<Context<E>>) {
        loop {
            self.added.until(|| !self.dirs.borrow().is_empty()).await;
            if let Err(error) = remove_set_aside(&cx.env, &cx.root, self.dirs.take()).await {
                warn!("a deleted partition stays on disk until the next start: {error}");
            }
        }
    }
}

/// Removes directories that were renamed for deletion. Were the new names not durable first, a power cut could bring
/// back an old name over some of the segments, without the file that says whose they are.
pub async fn remove_set_aside(env: &impl Env, root: &Path, dirs: Vec<PathBuf>) -> Result<(), StorageError> {
    if dirs.is_empty() {
        return Ok(());
    }
    patiently(env, async || env.sync_dir(root).await).await.at(root)?;
    let mut outcome = Ok(());
    for dir in dirs {
        outcome = outcome.and(if_present(patiently(env, async || env.remove(&dir).await).await).at(&dir).map(drop));
    }
    outcome
}
