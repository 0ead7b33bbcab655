//! Deletes a log's oldest segments. The checkpoint that holds the new start commits that; the files go afterwards.

use std::rc::Rc;

use tracing::info;

use super::removal::Remover;
use super::roll;
use super::schedule::Schedule;
use crate::config::TopicConfig;
use crate::env::Env;
use crate::storage::context::Context;
use crate::storage::log::Checkpointed;
use crate::storage::space::{Purpose, Room};
use crate::storage::state::LogState;
use crate::storage::{Log, Reader, Unavailable};
use crate::types::Offset;
use crate::types::planted::{Fault, is_planted};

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

pub struct Retention<E: Env> {
    pub schedule: Schedule,
    cx: Rc<Context<E>>,
    reader: Rc<Reader<E>>,
}

impl<E: Env> Retention<E> {
    pub fn new(cx: &Rc<Context<E>>, reader: &Rc<Reader<E>>) -> Self {
        Self { schedule: Schedule::new("delete segments of"), cx: cx.clone(), reader: reader.clone() }
    }

    pub fn plan(&self, log: &Log) {
        let (state, config) = (log.state(), log.config());
        let has_retired = !log.cleaning.retired.borrow().is_empty();
        let due_ms = if has_retired { Some(0) } else { expiries(&state, &config).next().map(|(_, due_ms)| due_ms) };
        self.schedule.set(log.id, due_ms.filter(|_| self.cx.may_change(log)));
        let later: u64 = state.segments.iter().skip(1).map(|segment| segment.size).sum();
        let room = config.retention_bytes.filter(|&limit| config.deletes && limit > later).map(|limit| limit - later);
        log.cleaning.room_bytes.set(room.unwrap_or(u64::MAX));
    }

    pub fn raise_start(&self, log: &Rc<Log>, start: Offset) -> Result<Offset, Unavailable> {
        if !self.cx.may_change(log) || log.is_paused() {
            return Err(Unavailable);
        }
        let start = start.min(log.committed_offset());
        if start > log.state().start_offset {
            log.edit(|state| state.start_offset = start);
            self.cx.mark_dirty(log);
            self.plan(log);
        }
        Ok(log.state().start_offset)
    }

    /// Moves the start past what has expired. Says whether a checkpoint must come before the segments can go.
    pub fn expire(&self, log: &Rc<Log>) -> bool {
        let has_expired =
            |&(end, due_ms): &(Offset, i64)| end <= log.committed_offset() && due_ms <= self.cx.env.wall_ms();
        let last = expiries(&log.state(), &log.config()).take_while(has_expired).last();
        let Some((end, _)) = last.filter(|&(end, _)| self.raise_start(log, end).is_ok()) else { return false };
        // The new file comes before the old ones go. If inodes are short, those of other logs go first.
        let has_room_to_roll = || self.cx.space.has_room(Room { bytes: 0, inodes: 1 }, Purpose::Freeing);
        if end > log.state().active_base() && has_room_to_roll() {
            roll(&self.cx, log);
        }
        if is_planted(Fault::RetentionWithoutCheckpoint) {
            log.note_checkpointed(Checkpointed::of(&log.state()));
        }
        log.checkpointed().local_start().0 < end
    }

    /// Removes the segments below the durable start.
    pub async fn drop_expired(&self, log: &Rc<Log>) {
        let (Ok(_using), true) = (self.cx.using(log), self.cx.may_change(log)) else { return };
        let remover = Remover::new(&self.cx, log);
        // A compaction counts on the segments that it began with.
        if !log.cleaning.is_compacting() && log.state().swaps.is_empty() {
            let dropped = log.edit(|state| state.drop_below(log.checkpointed().local_start()));
            if !dropped.is_empty() {
                let (bytes, start) = (dropped.iter().map(|segment| segment.size).sum::<u64>(), log.start_offset().0);
                info!(segments = dropped.len(), bytes, start, "deleting from {}", log.dir.display());
                remover.retire(&self.reader, &dropped);
            }
        }
        let outcome = remover.remove_retired().await;
        self.schedule.record(log, outcome, self.cx.env.wall_ms());
    }
}
