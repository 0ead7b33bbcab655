//! The metadata log, run by raft-rs. Nothing else names that library. Today its quorum has one voter.

mod wal;

use std::path::Path;

use raft::RawNode;
use raft::eraftpb::{self, HardState};
use raft::storage::MemStorage;

use self::wal::{Entry, Snapshot, Update, Vote, Wal};
use crate::env::Env;
use crate::metadata::{Founding, Image, Record, Voter};
use crate::storage::{METADATA_LOG, StorageError};
use crate::types::codec::Codec;

/// The log is replaced by a snapshot once it is this much larger than the last one.
pub const SNAPSHOT_SLACK_BYTES: u64 = 1 << 20;

pub struct Quorum<E: Env> {
    node: RawNode<MemStorage>,
    wal: Wal<E>,
    image: Image,
    snapshot_slack: u64,
}

fn raft_id(voter: &Voter) -> u64 {
    voter.directory.0.as_u64_pair().0
}

impl<E: Env> Quorum<E> {
    /// Makes a new cluster's metadata log under `root`. It is whole or absent after a crash.
    pub async fn found(env: &E, root: &Path, founding: Founding) -> Result<(), StorageError> {
        let snapshot = Snapshot {
            salt: env.random(),
            log_len: 0,
            index: 1,
            term: 1,
            voters: founding.voters.iter().map(raft_id).collect(),
            records: vec![Record::Founded { founding }],
            vote: Vote { term: 1, candidate: 0, commit: 1 },
        };
        Wal::create(env, &root.join(METADATA_LOG), &snapshot).await
    }

    /// Replays the log under `root` and takes the lead, or gives `None` if no cluster was founded there.
    pub async fn open(env: &E, root: &Path, snapshot_slack: u64) -> Result<Option<Self>, StorageError> {
        let Some((wal, snapshot, updates)) = Wal::open(env, &root.join(METADATA_LOG)).await? else { return Ok(None) };
        let mut image = Image::default();
        snapshot.records.iter().for_each(|record| image.replay(record));

        let storage = MemStorage::new();
        restore(&storage, &snapshot, updates).map_err(|error| wal.damaged(error))?;
        let id = snapshot.voters.first().copied().unwrap_or_default();
        let config = raft::Config { id, applied: snapshot.index, pre_vote: true, ..raft::Config::default() };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, storage, &logger).map_err(|error| wal.damaged(error))?;
        node.campaign().map_err(|error| wal.damaged(error))?;
        let mut quorum = Self { node, wal, image, snapshot_slack };
        quorum.drive().await?;
        Ok(Some(quorum))
    }

    /// Holds committed records only.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Commits the records together. After an error the quorum must not be used again.
    pub async fn commit(&mut self, records: &Vec<Record>) -> Result<(), StorageError> {
        if records.is_empty() {
            return Ok(());
        }
        self.node.propose(Vec::new(), records.to_bytes()).expect("a sole voter that has campaigned is the leader");
        self.drive().await
    }

    async fn drive(&mut self) -> Result<(), StorageError> {
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            if ready.hs().is_some() || !ready.entries().is_empty() {
                self.persist(ready.entries()).await?;
            }
            self.apply(ready.take_committed_entries())?;
            let mut light = self.node.advance_append(ready);
            // Raft could do without this write. It vouches for the one before, so that damage to an applied entry
            // is never taken for a torn tail.
            if light.commit_index().is_some() {
                self.persist(&[]).await?;
            }
            self.apply(light.take_committed_entries())?;
            self.node.advance_apply();
        }
        if self.wal.is_full() {
            self.snapshot().await?;
        }
        Ok(())
    }

    fn vote(&self) -> Vote {
        let state = self.node.raft.hard_state();
        Vote { term: state.term, candidate: state.vote, commit: state.commit }
    }

    async fn persist(&mut self, entries: &[eraftpb::Entry]) -> Result<(), StorageError> {
        let stored = entries.iter().map(|e| Entry { index: e.index, term: e.term, records: e.data.to_vec() }).collect();
        self.wal.append(&Update { entries: stored, vote: self.vote() }).await?;
        let mut storage = self.node.store().wl();
        storage.append(entries).expect("Raft's entries follow its log");
        storage.set_hardstate(self.node.raft.hard_state());
        Ok(())
    }

    fn apply(&mut self, entries: Vec<eraftpb::Entry>) -> Result<(), StorageError> {
        // A new leader's first entry is empty.
        for entry in entries.iter().filter(|entry| !entry.data.is_empty()) {
            let records = Vec::<Record>::from_bytes(&entry.data).map_err(|error| self.wal.damaged(error))?;
            records.iter().for_each(|record| self.image.replay(record));
        }
        Ok(())
    }

    async fn snapshot(&mut self) -> Result<(), StorageError> {
        let log = &self.node.raft.raft_log;
        let (index, term) = (log.last_index(), log.last_term());
        assert_eq!(log.applied, index, "a snapshot empties the log, so it must hold every entry");
        let voters = self.image.founding.voters.iter().map(raft_id).collect();
        let records = self.image.to_records();
        let snapshot = Snapshot { salt: 0, log_len: 0, index, term, voters, records, vote: self.vote() };
        self.wal.restart(snapshot, self.snapshot_slack).await?;
        self.node.store().wl().compact(index).expect("the index is in the log");
        Ok(())
    }
}

fn restore(storage: &MemStorage, snapshot: &Snapshot, updates: Vec<Update>) -> raft::Result<()> {
    let mut start = eraftpb::Snapshot::default();
    let metadata = start.mut_metadata();
    (metadata.index, metadata.term) = (snapshot.index, snapshot.term);
    metadata.mut_conf_state().voters.clone_from(&snapshot.voters);
    let mut storage = storage.wl();
    storage.apply_snapshot(start)?;
    let mut vote = snapshot.vote;
    for update in updates {
        let entry =
            |e: Entry| eraftpb::Entry { index: e.index, term: e.term, data: e.records.into(), ..Default::default() };
        storage.append(&update.entries.into_iter().map(entry).collect::<Vec<_>>())?;
        vote = update.vote;
    }
    storage.set_hardstate(HardState {
        term: vote.term,
        vote: vote.candidate,
        commit: vote.commit,
        ..Default::default()
    });
    Ok(())
}
