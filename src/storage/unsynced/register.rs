//! The file that lists the topics of which a store may have acknowledged more than it has synced. A clean stop removes
//! it, so a start that finds one knows which replicas may be short.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tracing::warn;

use super::{Mode, Unsynced};
use crate::env::{Env, File, Signal};
use crate::storage::sealed::{self, Format};
use crate::storage::{At, Log, StorageError, if_present, layout, patiently};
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

impl<E: Env> Unsynced<E> {
    pub(super) async fn keep_register_forever(self: Rc<Self>) {
        let register = &self.register;
        loop {
            register.changed.until(|| register.is_due.take()).await;
            if self.cx.has_stopped() {
                return;
            }
            register.is_writing.set(true);
            match self.list_topics_of(|log| log.acks.mode.get() != Mode::Disk).await {
                Ok(()) => self.admit_listed(),
                Err(error) => self.cx.fail(&error),
            }
            register.is_writing.set(false);
            register.changed.notify();
        }
    }

    fn admit_listed(&self) {
        let (listed, logs) = (self.register.listed.borrow(), self.cx.logs());
        for log in logs.values().filter(|log| log.acks.mode.get() == Mode::Asked && listed.contains(&log.id.topic)) {
            // What it has taken so far may hold transactions.
            log.acks.barrier.set(log.next_offset());
            log.acks.mode.set(Mode::Memory);
        }
    }

    /// After the last checkpoint, which has written out every log that was not halted.
    pub async fn close_register(&self) -> Result<(), StorageError> {
        let register = &self.register;
        register.changed.until(|| !register.is_writing.get()).await;
        self.list_topics_of(|log| log.is_halted() && log.owes_a_sync()).await
    }

    async fn list_topics_of(&self, is_listed: impl Fn(&Log) -> bool) -> Result<(), StorageError> {
        let topic_of = |log: &Rc<Log>| (!log.is_deleted() && is_listed(log)).then_some(log.id.topic);
        let topics: BTreeSet<Id> = self.cx.logs().values().filter_map(topic_of).collect();
        if topics == *self.register.listed.borrow() {
            return Ok(());
        }
        if topics.is_empty() {
            // First and durably, or a start might take the file for lost.
            self.register.listed.take();
            self.journal.note_register(false).await;
            let latest = layout::latest(&self.cx.root);
            let sync = async { self.cx.env.open(&latest).await?.sync().await };
            if let Err(error) = if_present(self.cx.stalls.watch(sync).await).at(&latest) {
                warn!("after a power cut, any topic may seem to have been acknowledged from memory: {error}");
            }
        }
        let path = layout::register(&self.cx.root, self.cx.shard);
        let contents = FORMAT.seal(|out| Vec::from_iter(topics.iter().copied()).put(out));
        let write = async || match topics.is_empty() {
            true => remove(&self.cx.env, &path).await,
            false => sealed::replace(&self.cx.env, &path, contents.clone()).await,
        };
        self.cx.change_files(|| true, write).await?;
        let has_register = !topics.is_empty();
        self.register.listed.replace(topics);
        self.journal.note_register(has_register).await;
        Ok(())
    }
}

async fn remove(env: &impl Env, path: &Path) -> Result<(), StorageError> {
    let dir = path.parent().expect("a stored file is inside a directory");
    if_present(env.remove(path).await).at(path)?;
    patiently(env, async || env.sync_dir(dir).await).await.at(dir)
}

/// What the registers of the last run list, whatever its shard count was.
#[derive(Default)]
pub struct UnsyncedTopics {
    files: Vec<PathBuf>,
    topics: BTreeSet<Id>,
    has_damage: bool,
}

impl UnsyncedTopics {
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
