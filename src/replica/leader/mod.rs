//! A replica while it leads: takes batches, streams them to followers, and moves the high watermark by their reports.

mod isr;
mod produce;
mod streams;
mod verification;

use std::rc::Rc;

use self::isr::{Followers, Isr, Snapshot};
use self::produce::PendingAnswers;
pub use self::produce::{Acks, Append, Appended, Uncommitted};
use self::streams::Stream;
pub use self::streams::{FollowerRun, LinkId, StreamId, Streams};
use self::verification::Unverified;
pub use self::verification::{TransactionInfo, VerificationGuard};
use super::follower::log_end;
use super::truncation::{LeaderLog, LogMismatch, TruncationCheck};
use super::{Context, ControllerEffect, Effect};
use crate::env::{Clock, Env};
use crate::metadata::{self, Image};
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset};

/// A change of the ISR, for the controller to accept if both epochs are still current.
pub struct Proposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: i32,
    pub followers: Followers,
}

pub struct Leader<E: Env> {
    store: Rc<Store<E>>,
    log: Rc<Log>,
    epoch: LeaderEpoch,
    /// The log's end at the election.
    epoch_start: Offset,
    /// `None` if this is the only replica. What it holds is then committed.
    isr: Option<Box<Isr>>,
    streams: Vec<Stream>,
    pending: PendingAnswers,
    unverified: Unverified,
    has_timer: bool,
}

impl<E: Env> Leader<E> {
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>, epoch: LeaderEpoch) -> Self {
        let (epoch_start, pending, unverified) = (log.next_offset(), PendingAnswers::new(&log), Unverified::new());
        Self { store, log, epoch, epoch_start, isr: None, streams: Vec::new(), pending, unverified, has_timer: false }
    }

    /// Goes on in the next epoch. The answers that wait still hold, but followers must subscribe again.
    pub fn renew(&mut self, epoch: LeaderEpoch, cx: &mut Context<'_, E>) {
        self.fail_unverified(ErrorCode::NotLeaderOrFollower, cx);
        self.streams().close(|_| true, cx);
        (self.epoch, self.epoch_start, self.isr) = (epoch, self.log.next_offset(), None);
    }

    pub fn resign(mut self, code: ErrorCode, cx: &mut Context<'_, E>) {
        self.fail_all(code, cx);
        self.streams().close(|_| true, cx);
    }

    pub(super) fn replace_log(&mut self, store: Rc<Store<E>>, log: Rc<Log>) {
        (self.store, self.log) = (store, log);
    }

    pub(super) fn update_isr(&mut self, state: &metadata::Partition, cx: &Context<'_, E>) {
        if state.replicas.len() > 1 {
            let new = || Isr::new(cx.settings.node, self.epoch_start, cx.settings.max_lag, cx.settings.slow_sync);
            self.isr.get_or_insert_with(|| Box::new(new()));
        }
        if let Some(isr) = &mut self.isr {
            isr.update(state, self.log.config().min_insync_replicas, snapshot(&self.log, cx));
        }
    }

    /// Moves the high watermark, proposes any change of the ISR, sends followers what is new, and answers producers.
    pub fn advance(&mut self, cx: &mut Context<'_, E>) {
        self.streams().excuse_throttled(cx);
        if let Some(isr) = &mut self.isr {
            let (store, log) = (&self.store, &self.log);
            store.commit_to(log, isr.committed(log.held_offset(), cx.cluster));
            let followers = isr.review(snapshot(log, cx));
            // The review may have given up on a follower that the high watermark was waiting for.
            store.commit_to(log, isr.committed(log.held_offset(), cx.cluster));
            store.note_replicated(log, isr.replicated(log.committed_offset()));
            if let Some(followers) = followers {
                let proposal = Proposal { leader_epoch: self.epoch, partition_epoch: isr.partition_epoch(), followers };
                cx.emit(Effect::Controller(ControllerEffect::ProposeIsr(proposal)));
            }
            self.streams().wake_those_behind(cx);
            if cx.settings.reads_by_rack {
                self.streams().send_marks_now(cx);
            }
            self.start_timer(cx);
        }
        self.release(cx);
    }

    /// What to propose once the controller has found a follower of the last proposal ineligible.
    pub fn withdrawal(&self) -> Option<Proposal> {
        let isr = self.isr.as_ref()?;
        Some(Proposal { leader_epoch: self.epoch, partition_epoch: isr.partition_epoch(), followers: isr.withdrawal() })
    }

    /// A sole replica waits for nothing but its disk, and so never has a timer.
    pub(super) fn start_timer(&mut self, cx: &mut Context<'_, E>) {
        if self.isr.is_some() && !std::mem::replace(&mut self.has_timer, true) {
            cx.emit(Effect::StartTimer);
        }
    }

    /// Whether the mere passing of time can change anything.
    pub(super) fn needs_timer(&self) -> bool {
        self.pending.wait_for_followers() || self.isr.as_ref().is_some_and(|isr| isr.needs_timer())
    }

    pub(super) fn on_tick(&mut self, cx: &mut Context<'_, E>) {
        self.expire(cx);
        self.streams().send_marks_soon(cx);
        self.has_timer = false;
        if self.needs_timer() {
            self.start_timer(cx);
        }
    }

    /// `None` if the follower must truncate.
    pub(super) fn judge(
        &self,
        check: TruncationCheck,
        end_after_crash: Option<LogEnd>,
        is_counted_on: bool,
    ) -> Option<LogMismatch> {
        check.judge(LeaderLog {
            start: self.log.start_offset(),
            epoch_start: self.epoch_start,
            high_watermark: self.high_watermark(),
            end_after_crash: end_after_crash.filter(|&end| end == log_end(&self.log)),
            is_compacted: self.log.is_compacted(),
            counts_on_follower: is_counted_on,
        })
    }

    pub fn streams(&mut self) -> Streams<'_, E> {
        Streams { all: &mut self.streams, isr: self.isr.as_deref_mut(), store: &self.store, log: &self.log }
    }

    pub fn store(&self) -> &Rc<Store<E>> {
        &self.store
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.committed_offset()
    }

    /// Until then an earlier leader may have shown a higher one (KIP-207).
    pub fn knows_high_watermark(&self, cluster: &Image) -> bool {
        self.high_watermark() >= self.isr.as_ref().map_or(self.epoch_start, |isr| isr.earlier_commit_bound(cluster))
    }

    /// How many followers are in the ISR, or `None` for a sole replica.
    pub fn in_sync_followers(&self) -> Option<usize> {
        Some(self.isr.as_ref()?.members().count())
    }

    pub fn lacks_replicas(&self) -> bool {
        self.isr.as_ref().is_some_and(|isr| isr.is_short())
    }

    /// Whether every follower that could lead next has stored this start.
    pub fn followers_start_at(&self, start: Offset) -> bool {
        self.isr.iter().all(|isr| isr.all_start_at(start))
    }

    /// Of the followers in the ISR that are `wanted` and have the offset, the one that is furthest along.
    pub(super) fn best_follower(&self, from: Offset, wanted: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let near = self.isr.as_ref()?.members().filter(|&(node, _)| wanted(node));
        let able = near.filter_map(|(node, progress)| Some((node, progress?)));
        let covering = able.filter(|(_, progress)| (progress.log_start..=progress.held).contains(&from));
        covering.max_by_key(|(_, progress)| progress.held).map(|(node, _)| node)
    }
}

fn snapshot<'a>(log: &Log, cx: &Context<'a, impl Clock>) -> Snapshot<'a> {
    Snapshot {
        now: cx.clock.now(),
        log_start: log.start_offset(),
        log_end: log.next_offset(),
        synced: log.held_offset(),
        high_watermark: log.committed_offset(),
        cluster: cx.cluster,
    }
}
