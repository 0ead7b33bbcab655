//! The file that lists the topics of which a store may have acknowledged more than it has synced. A clean stop removes
//! it, so a start that finds one knows which replicas may be short.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tracing::warn;

use super::Mode;
use crate::env::{Env, File, Signal};
use crate::storage::sealed::{self, Format};
use crate::storage::{At, Log, StorageError, Store, if_present, layout, patiently};
use crate::types::Id;
use crate::types::codec::Codec;

const FORMAT: Format = Format { magic: b"BOBBINUN", version: 1 };

#[derive(Default)]
pub struct Register {
    /// What the file holds. Start-up has removed that of the last run.
    listed: RefCell<BTreeSet<Id>>,
    is_due: Cell<bool>,
    is_writing: Cell<bool>,
    changed: Signal,
}

impl Register {
    pub fn review(&self) {
        self.is_due.set(true);
        self.changed.notify();
    }
}

impl<E: Env> Store<E> {
    pub(in crate::storage) async fn keep_register_forever(self: Rc<Self>) {
        let register = &self.unsynced.register;
        loop {
            register.changed.until(|| register.is_due.take()).await;
            if self.has_stopped() {
                return;
            }
            register.is_writing.set(true);
            match self.list_topics_of(|log| log.ahead.mode.get() != Mode::Disk).await {
                Ok(()) => self.admit_listed(),
                Err(error) => self.fail(&error),
            }
            register.is_writing.set(false);
            register.changed.notify();
        }
    }

    pub(in crate::storage) fn has_register(&self) -> bool {
        !self.unsynced.register.listed.borrow().is_empty()
    }

    fn admit_listed(&self) {
        let (listed, logs) = (self.unsynced.register.listed.borrow(), self.logs());
        for log in logs.values().filter(|log| log.ahead.mode.get() == Mode::Asked && listed.contains(&log.id.topic)) {
            // What it has taken so far may hold transactions.
            log.ahead.barrier.set(log.next_offset());
            log.ahead.mode.set(Mode::Memory);
        }
    }

    /// After the last checkpoint, which has written out every log that was not halted.
    pub(in crate::storage) async fn close_register(&self) -> Result<(), StorageError> {
        let register = &self.unsynced.register;
        register.changed.until(|| !register.is_writing.get()).await;
        self.list_topics_of(|log| log.is_halted() && log.owes_a_sync()).await
    }

    async fn list_topics_of(&self, is_listed: impl Fn(&Log) -> bool) -> Result<(), StorageError> {
        let topic_of = |log: &Rc<Log>| (!log.is_deleted() && is_listed(log)).then_some(log.id.topic);
        let topics: BTreeSet<Id> = self.logs().values().filter_map(topic_of).collect();
        if topics == *self.unsynced.register.listed.borrow() {
            return Ok(());
        }
        if topics.is_empty() {
            // First and durably, or a start might take the file for lost.
            self.unsynced.register.listed.take();
            self.note_latest().await;
            let latest = layout::latest(&self.root);
            let sync = async { self.env.open(&latest).await?.sync().await };
            if let Err(error) = if_present(self.stalls.watch(sync).await).at(&latest) {
                warn!("after a power cut, any topic may seem to have been acknowledged from memory: {error}");
            }
        }
        let path = layout::register(&self.root, self.shard);
        let contents = FORMAT.seal(|out| Vec::from_iter(topics.iter().copied()).put(out));
        let write = async || match topics.is_empty() {
            true => remove(&self.env, &path).await,
            false => sealed::replace(&self.env, &path, contents.clone()).await,
        };
        self.with_room(|| true, async || self.stalls.watch(write()).await).await?;
        self.unsynced.register.listed.replace(topics);
        self.note_latest().await;
        Ok(())
    }
}

async fn remove(env: &impl Env, path: &Path) -> Result<(), StorageError> {
    let dir = path.parent().expect("a stored file is inside a directory");
    if_present(env.remove(path).await).at(path)?;
    patiently(env, async || env.sync_dir(dir).await).await.at(dir)
}

/// The registers that the last run has left, whatever its shard count was.
#[derive(Default)]
pub struct Left {
    files: Vec<PathBuf>,
    topics: BTreeSet<Id>,
    has_damage: bool,
}

impl Left {
    pub async fn find(env: &impl Env, roots: &[PathBuf]) -> Result<Self, StorageError> {
        let mut left = Self::default();
        for dir in roots.iter().map(|root| root.join(layout::JOURNALS)) {
            for entry in env.list(&dir).await.at(&dir)?.into_iter().filter(|entry| layout::is_register(&entry.name)) {
                let path = dir.join(entry.name);
                match FORMAT.read(env, &path, |_, body| Vec::<Id>::from_bytes(body)).await {
                    Ok(topics) => left.topics.extend(topics.into_iter().flatten()),
                    Err(error) if error.is_of_disk() => {
                        warn!("any topic may have been acknowledged from memory, since {error}");
                        left.has_damage = true;
                    }
                    Err(error) => return Err(error),
                }
                left.files.push(path);
            }
        }
        Ok(left)
    }

    /// Whether this node's replicas of the topic may lack records that they have acknowledged.
    pub fn lists(&self, topic: Id) -> bool {
        self.has_damage || self.topics.contains(&topic)
    }

    /// Only once the controller has taken note.
    pub async fn clear(self, env: &impl Env) -> Result<(), StorageError> {
        for path in &self.files {
            remove(env, path).await?;
        }
        Ok(())
    }
}
