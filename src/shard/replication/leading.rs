//! A replica while it leads: moves the high watermark, wakes the followers' taps, and keeps time.

use std::rc::Rc;
use std::time::Duration;

use super::Replication;
use super::tap::Tap;
use crate::controller::IsrChange;
use crate::env::Env;
use crate::metadata::Image;
use crate::replica::stream::Marks;
use crate::replica::{Isr, Leader, Moment, Progress, Proposal};
use crate::shard::mailbox::ReplyTo;
use crate::shard::partitions::{Partition, Role};
use crate::shard::{AppendReply, Deferred, Shard};
use crate::storage::Log;
use crate::types::{ErrorCode, NodeId, PartitionId};

/// How late a timeout may be. A follower's high watermark is at most two of these old.
const TICK: Duration = Duration::from_millis(50);
const PARTITIONS_PER_TURN: usize = 1024;

pub struct Leading<E: Env> {
    pub leader: Leader<E, ReplyTo<AppendReply>>,
    pub(super) taps: Vec<Rc<Tap>>,
    is_timed: bool,
}

impl<E: Env> Leading<E> {
    pub(super) fn new(partition: &Partition<E>) -> Self {
        let leader = Leader::new(partition.store.clone(), partition.log.clone(), partition.state.leader_epoch);
        Self { leader, taps: Vec::new(), is_timed: false }
    }

    pub(super) fn marks(&self) -> Marks {
        let (log_start, high_watermark) = (self.leader.log.start_offset(), self.leader.high_watermark());
        let synced = high_watermark.min(self.leader.log.durable_offset());
        let replicated = self.leader.isr.as_ref().map_or(synced, |isr| isr.replicated(synced));
        Marks { log_start, high_watermark, replicated }
    }

    /// Has every follower sent the marks that it lacks, even with no batch to carry them.
    pub fn spread_marks(&self) {
        self.untold().for_each(Tap::wake);
    }

    fn untold(&self) -> impl Iterator<Item = &Rc<Tap>> {
        let marks = self.marks();
        self.taps.iter().filter(move |tap| !tap.was_told(marks))
    }

    pub(super) fn isr_change(&self, node: NodeId, followers: Proposal) -> Option<IsrChange> {
        Some(IsrChange {
            id: self.leader.log.id,
            leader_epoch: self.leader.epoch,
            partition_epoch: self.leader.isr.as_ref()?.partition_epoch(),
            isr: std::iter::once((node, None)).chain(followers).collect(),
        })
    }
}

impl<E: Env> Shard<E> {
    fn moment<'a>(&self, log: &Log, cluster: &'a Image) -> Moment<'a> {
        Moment {
            now: self.env.now(),
            log_start: log.start_offset(),
            log_end: log.next_offset(),
            synced: log.held_offset(),
            high_watermark: log.committed_offset(),
            cluster,
        }
    }

    pub(super) fn update_isr(&self, partition: &mut Partition<E>) {
        let Partition { role: Role::Leading(Leading { leader, .. }), state, min_isr, log, .. } = partition else {
            return;
        };
        if state.replicas.len() > 1 {
            let (node, cluster) = (self.config.node_id, &self.config.cluster);
            let new = || Isr::new(node, leader.epoch_start, cluster.replica_lag_time, cluster.slow_sync);
            leader.isr.get_or_insert_with(|| Box::new(new()));
        }
        leader.isr.iter_mut().for_each(|isr| isr.update(state, *min_isr, self.moment(log, &self.cluster())));
    }

    pub(super) fn on_progress(self: &Rc<Self>, tap: &Tap, node: NodeId, progress: Progress) {
        self.advance(tap.id, |partition| {
            if let Some(Leading { leader: Leader { isr: Some(isr), log, .. }, .. }) = partition.leading() {
                // The follower may not have heard yet that the topic is back on disk.
                let held = if log.acks_from_memory() { progress.held } else { progress.synced };
                isr.on_progress(node, Progress { held, ..progress }, self.moment(log, &self.cluster()));
            }
        });
    }

    fn excuse_throttled(&self, leading: &mut Leading<E>) {
        let throttled = |tap: &Rc<Tap>| tap.feed().filter(|feed| self.portion_for(feed, tap, leading).is_some());
        for feed in Vec::from_iter(leading.taps.iter().filter_map(throttled)) {
            leading.leader.isr.iter_mut().for_each(|isr| isr.on_throttled(feed.follower));
        }
    }

    pub(in crate::shard) fn advance_leader(&self, leading: &mut Leading<E>) {
        if leading.leader.isr.as_ref().is_some_and(|isr| isr.has_barred()) {
            self.excuse_throttled(leading);
        }
        let Leader { store, log, isr, .. } = &mut leading.leader;
        if let Some(isr) = isr {
            let cluster = self.cluster();
            store.commit_to(log, isr.committed(log.held_offset(), &cluster));
            let (proposal, staged) = (isr.review(self.moment(log, &cluster)), log.staged_offset());
            // The review may have given up on a follower that the high watermark was waiting for.
            store.commit_to(log, isr.committed(log.held_offset(), &cluster));
            store.note_replicated(log, isr.replicated(log.committed_offset()));
            if let Some(change) = proposal.and_then(|followers| leading.isr_change(self.config.node_id, followers)) {
                self.replication.reports.propose(change);
            }
            for tap in leading.taps.iter().filter(|tap| tap.is_behind(staged)) {
                match tap.held_in() {
                    Some(feed) if self.portion_for(&feed, tap, leading).is_none() => tap.let_go(),
                    _ => tap.wake(),
                }
            }
            if self.config.cluster.reads_by_rack {
                leading.spread_marks();
            }
            self.keep_time_for(leading);
        }
        leading.leader.release(self.env.recent(), |to, result| self.reply(to, AppendReply::Done(result)));
    }

    pub(in crate::shard) fn keep_time_for(&self, leading: &mut Leading<E>) {
        if leading.leader.isr.is_some() && !std::mem::replace(&mut leading.is_timed, true) {
            self.replication.timed.borrow_mut().push(leading.leader.log.id);
            self.replication.timing.notify();
        }
    }

    pub(super) async fn keep_time_forever(self: Rc<Self>) {
        let Replication { timed, feeds, .. } = &self.replication;
        let owes_marks = || feeds.borrow().iter().any(|(_, feed)| !feed.unhurried.borrow().is_empty());
        loop {
            self.replication.timing.until(|| !timed.borrow().is_empty() || owes_marks()).await;
            self.env.sleep(TICK).await;
            feeds.borrow().iter().for_each(|(_, feed)| feed.wake_unhurried());
            self.replication.continuity.note_write();
            let mut ids = timed.take();
            // A partition that was elected again is here twice.
            ids.sort_unstable();
            ids.dedup();
            for some in ids.chunks(PARTITIONS_PER_TURN) {
                some.iter().for_each(|&id| self.tick(id));
                self.env.yield_now().await;
            }
        }
    }

    fn tick(self: &Rc<Self>, id: PartitionId) {
        if self.with_partition(id, |partition| partition.leading().is_some_and(|it| it.leader.is_timing()))
            == Some(true)
        {
            self.advance(id, |_| ());
        }
        self.with_partition(id, |partition| {
            let Some(leading) = partition.leading() else { return };
            leading.leader.expire(
                self.env.now(),
                |to| self.reply(to, AppendReply::Done(Err(ErrorCode::RequestTimedOut))),
                |to, batch| self.reply(to, AppendReply::Deferred(Box::new(Deferred::Uncommitted(id, batch)))),
            );
            leading.untold().for_each(Tap::wake_with_next_parcel);
            leading.is_timed = false;
            if leading.leader.is_timing() {
                self.keep_time_for(leading);
            }
        });
    }
}
