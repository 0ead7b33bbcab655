//! Deletes a log's oldest segments. The checkpoint that holds the new start commits that; the files go afterwards.

use std::rc::Rc;

use tracing::info;

use super::log::Checkpointed;
use super::space::{Purpose, Room};
use super::state::LogState;
use super::{Log, Store};
use crate::config::TopicConfig;
use crate::env::Env;
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

const LOGS_PER_TURN: usize = 256;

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
        let (state, config) = (log.state(), log.config());
        let due_ms =
            if log.doomed.borrow().is_empty() { expiries(&state, &config).next().map(|e| e.1) } else { Some(0) };
        self.expiries.set(log.id, due_ms.filter(|_| self.may_change(log)));
        let later: u64 = state.segments.iter().skip(1).map(|segment| segment.size).sum();
        let room = config.retention_bytes.filter(|&limit| config.deletes && limit > later).map(|limit| limit - later);
        log.room_bytes.set(room.unwrap_or(u64::MAX));
    }

    pub(super) async fn expire_forever(self: Rc<Self>) {
        self.rest_unless_full(self.tuning.cleaner.initial_delay).await;
        loop {
            let (logs, mut needs_checkpoint) = (self.logs_among(self.expiries.next(&self.env).await), false);
            for some in logs.chunks(LOGS_PER_TURN) {
                some.iter().for_each(|log| needs_checkpoint |= self.expire(log));
                self.env.yield_now().await;
            }
            if needs_checkpoint && self.checkpoint_now().await.is_err() {
                return;
            }
            for some in logs.chunks(LOGS_PER_TURN) {
                some.iter().for_each(|log| self.events.offsets_moved(log));
                self.env.yield_now().await;
            }
            for (count, log) in (1..).zip(&logs) {
                self.drop_expired(log).await;
                self.plan_cleaning(log);
                if count % LOGS_PER_TURN == 0 {
                    self.env.yield_now().await;
                }
            }
            self.rest_unless_full(self.tuning.cleaner.retention_interval).await;
        }
    }

    /// Moves the start past what has expired. Says whether a checkpoint must come before the segments can go.
    fn expire(&self, log: &Rc<Log>) -> bool {
        let has_expired =
            |&(end, due_ms): &(Offset, i64)| end <= log.committed_offset() && due_ms <= self.env.wall_ms();
        let last = expiries(&log.state(), &log.config()).take_while(has_expired).last();
        let Some((end, _)) = last.filter(|&(end, _)| self.raise_start(log, end).is_ok()) else { return false };
        // The new file comes before the old ones go. If inodes are short, those of other logs go first.
        let has_room_to_roll = || self.space.has_room(Room { bytes: 0, inodes: 1 }, Purpose::Freeing);
        if end > log.state().active_base() && has_room_to_roll() {
            self.roll(log);
        }
        if is_planted(Fault::RetentionWithoutCheckpoint) {
            log.note_checkpointed(Checkpointed::of(&log.state()));
        }
        let Checkpointed { start, active } = log.checkpointed();
        start.min(active) < end
    }

    /// Removes the segments below the durable start.
    pub(super) async fn drop_expired(self: &Rc<Self>, log: &Rc<Log>) {
        let (Ok(_using), true) = (self.using(log), self.may_change(log)) else { return };
        // A compaction counts on the segments that it began with.
        if !log.compacting.get() && log.state().swaps.is_empty() {
            let Checkpointed { start, active } = log.checkpointed();
            let dropped = log.edit(|state| state.drop_below(start.min(active)));
            if !dropped.is_empty() {
                let bytes: u64 = dropped.iter().map(|segment| segment.size).sum();
                info!(segments = dropped.len(), bytes, start = start.0, "deleting from {}", log.dir.display());
                self.doom(log, &dropped);
            }
        }
        let outcome = self.remove_doomed(log).await;
        self.expiries.record(log, outcome, self.env.wall_ms());
    }
}
