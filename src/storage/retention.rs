//! Deletes a log's oldest segments. The checkpoint that holds the new start commits that; the files go afterwards.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tracing::info;

use super::index::Kind;
use super::layout::LOG;
use super::log::Checkpointed;
use super::pace::Pace;
use super::segment::Segment;
use super::state::LogState;
use super::{At, Log, StorageError, Store, if_present, patiently};
use crate::config::TopicConfig;
use crate::env::{Env, File};
use crate::types::{Offset, PartitionId};

const LOGS_PER_TURN: usize = 256;
/// The file system discards freed space later, when it commits, so the call's own time says little of the cost.
const FREE_STEP_PAUSE: Duration = Duration::from_millis(5);

/// Each segment that holds anything or is closed, oldest first, with its end and the time at which it may go.
fn expiries<'a>(state: &'a LogState, config: &'a TopicConfig) -> impl Iterator<Item = (Offset, i64)> + 'a {
    let mut remaining: u64 = state.segments.iter().map(|segment| segment.size).sum();
    state.spans().filter(|(segment, end)| segment.base < *end).map(move |(segment, end)| {
        remaining -= segment.size;
        let is_surplus = config.retention_bytes.is_some_and(|limit| remaining >= limit);
        match config.retention_ms {
            _ if end <= state.start_offset || (config.deletes && is_surplus) => (end, 0),
            Some(limit) if config.deletes => (end, segment.newest_ms().saturating_add(limit).saturating_add(1)),
            _ => (end, i64::MAX),
        }
    })
}

impl<E: Env> Store<E> {
    pub(super) fn plan_expiry(&self, log: &Log) {
        let (state, config) = (log.state.borrow(), log.config.borrow());
        let due_ms =
            if log.doomed.borrow().is_empty() { expiries(&state, &config).next().map(|e| e.1) } else { Some(0) };
        self.expiries.set(log.id, due_ms.filter(|_| self.may_change(log)));
        let later: u64 = state.segments.iter().skip(1).map(|segment| segment.size).sum();
        let room = config.retention_bytes.filter(|&limit| config.deletes && limit > later).map(|limit| limit - later);
        log.room_bytes.set(room.unwrap_or(u64::MAX));
    }

    pub(super) fn logs_among(&self, ids: Vec<PartitionId>) -> Vec<Rc<Log>> {
        ids.iter().filter_map(|id| self.logs.borrow().get(id).cloned()).collect()
    }

    pub(super) async fn expire_forever(self: Rc<Self>) {
        self.env.sleep(self.tuning.cleaner.initial_delay).await;
        loop {
            let (logs, mut needs_checkpoint) = (self.logs_among(self.expiries.next(&self.env).await), false);
            for some in logs.chunks(LOGS_PER_TURN) {
                some.iter().for_each(|log| needs_checkpoint |= self.expire(log));
                self.env.yield_now().await;
            }
            if needs_checkpoint && self.checkpoint_now().await.is_err() {
                return;
            }
            for (count, log) in (1..).zip(&logs) {
                let outcome = self.drop_expired(log).await;
                self.expiries.record(log, outcome, self.env.wall_ms());
                self.plan_cleaning(log);
                if count % LOGS_PER_TURN == 0 {
                    self.env.yield_now().await;
                }
            }
            self.env.sleep(self.tuning.cleaner.retention_interval).await;
        }
    }

    /// Moves the start past what has expired. Says whether a checkpoint must come before the segments can go.
    fn expire(&self, log: &Rc<Log>) -> bool {
        let has_expired = |&(end, due_ms): &(Offset, i64)| end <= log.durable_offset() && due_ms <= self.env.wall_ms();
        let last = expiries(&log.state.borrow(), &log.config.borrow()).take_while(has_expired).last();
        let Some((end, _)) = last.filter(|&(end, _)| self.raise_start(log, end).is_ok()) else { return false };
        if end > log.state.borrow().active_base() {
            self.roll(log);
        }
        let Checkpointed { start, active } = log.checkpointed.get();
        start.min(active) < end
    }

    async fn drop_expired(self: &Rc<Self>, log: &Rc<Log>) -> Result<(), StorageError> {
        let (Ok(_using), true) = (self.using(log), self.may_change(log)) else { return Ok(()) };
        // A compaction counts on the segments that it began with.
        if !log.compacting.get() && log.state.borrow().swaps.is_empty() {
            let Checkpointed { start, active } = log.checkpointed.get();
            let dropped = log.state.borrow_mut().drop_below(start.min(active));
            if !dropped.is_empty() {
                let bytes: u64 = dropped.iter().map(|segment| segment.size).sum();
                info!(segments = dropped.len(), bytes, start = start.0, "deleting from {}", log.dir.display());
                self.doom(log, &dropped);
            }
        }
        self.remove_doomed(log).await
    }

    /// Notes that these segments have left the log.
    pub(super) fn doom(&self, log: &Rc<Log>, segments: &[Segment]) {
        segments.iter().for_each(|segment| self.caches.forget_file(log, segment.base));
        log.doomed.borrow_mut().extend(segments.iter().map(|segment| (segment.base, segment.size)));
        self.mark_dirty(log, 0);
    }

    /// No sync is needed: recovery removes whatever comes back.
    pub(super) async fn remove_doomed(&self, log: &Log) -> Result<(), StorageError> {
        let mut pace = Pace::new(self, log);
        while self.may_change(log) {
            let Some((base, size)) = log.doomed.borrow_mut().pop_front() else { break };
            let removed = self.remove_segment(log, base, size).await;
            removed.inspect_err(|_| log.doomed.borrow_mut().push_front((base, size)))?;
            pace.step().await;
        }
        Ok(())
    }

    async fn remove_segment(&self, log: &Log, base: Offset, size: u64) -> Result<(), StorageError> {
        let path = log.file(base, LOG);
        let file = self.hold_if_large(&path, size).await.at(&path)?;
        if_present(self.env.remove(&path).await).at(&path)?;
        self.free_in_steps(log, file, size).await;
        self.remove_indexes(log, base).await
    }

    pub(super) async fn remove_indexes(&self, log: &Log, base: Offset) -> Result<(), StorageError> {
        for path in Kind::BOTH.map(|kind| log.file(base, kind.extension())) {
            if_present(self.env.remove(&path).await).at(&path)?;
        }
        Ok(())
    }

    /// Keeps a file's space from being freed all at once when it loses its name, which would stall every sync.
    pub(super) async fn hold_if_large(&self, path: &Path, size: u64) -> io::Result<Option<E::File>> {
        if size <= self.tuning.free_step_bytes {
            return Ok(None);
        }
        if_present(patiently(&self.env, async || self.env.open(path).await).await)
    }

    /// Leaves nothing for the last close to free, since that runs on the reactor.
    pub(super) async fn free_in_steps(&self, log: &Log, file: Option<E::File>, mut size: u64) {
        let Some(file) = file.filter(File::is_unlinked) else { return };
        let mut pace = Pace::new(self, log);
        while size > 0 {
            size = if self.may_change(log) { size.saturating_sub(self.tuning.free_step_bytes) } else { 0 };
            if file.truncate(size).await.is_err() {
                return;
            }
            pace.step().await;
            pace.pause(FREE_STEP_PAUSE).await;
        }
    }
}
