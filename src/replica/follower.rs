//! A replica while it follows: what it tells its leader, and what it does with each notice.

use std::rc::Rc;

use bytes::Bytes;

use super::epochs::History;
use super::messages::{Message, Notice, Report, Serial, Stored, Subscription, Watermarks};
use super::truncation::TruncationCheck;
use super::{Context, DiskEffect, Effect, FollowerEffect};
use crate::env::Env;
use crate::metadata::{self, Image};
use crate::protocol::batch::Header;
use crate::storage::{Log, Store};
use crate::types::planted::{Fault, is_planted};
use crate::types::{LeaderEpoch, Level, LogEnd, NodeId, Offset, ShardId};

/// Where a partition is led. The partitions that follow one such shard share a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaderShard {
    pub node: NodeId,
    pub shard: ShardId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    To(Offset),
    /// Drops every record, and has the log begin anew at this offset.
    StartOver(Offset),
}

impl Truncation {
    pub const ALL: Self = Self::StartOver(Offset(0));
}

/// What a leader asks of a follower whose log it cannot continue.
#[derive(Clone, Copy)]
struct Divergence {
    /// The most that the two logs can have in common.
    shared: LogEnd,
    truncation: Truncation,
}

impl Divergence {
    /// Other than those that the leader has deleted.
    fn drops_records_of(&self, log: &Log) -> bool {
        self.shared.offset.max(log.start_offset()) < log.next_offset()
    }

    /// What may have been acknowledged is set aside first.
    fn truncate(self, log: &Log, cluster: &Image) -> Next {
        // The gaps in a compacted leader's log can make a follower cut what that leader has too.
        let is_committed = self.shared.offset < log.committed_offset() && !log.is_compacted();
        let is_loss = self.drops_records_of(log) && (is_committed || follows_a_loss(log, cluster));
        Next::Truncate(self.truncation, is_loss.then_some(self.shared.offset))
    }
}

/// What the partition must do after a notice.
pub(super) enum Next {
    Follow,
    ReviewRole,
    /// With the offset from which records are set aside.
    Truncate(Truncation, Option<Offset>),
}

pub struct Follower {
    epoch: LeaderEpoch,
    leader: LeaderShard,
    /// `None` until it has subscribed over the present link.
    serial: Option<Serial>,
    terms: Terms,
    /// With the held offset.
    reported: (Stored, Offset),
    is_report_due: bool,
    /// They come only once the leader has found this log to be a prefix of its own.
    marks: Watermarks,
    /// It has asked the leader to confirm this.
    unconfirmed: Option<Divergence>,
    is_storing_start: bool,
}

/// A subscription states these, so a change takes a new one.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Terms {
    /// Given under the follower's throttle.
    portion: Option<u32>,
    wants_batches: bool,
}

impl Terms {
    fn of<C>(log: &Log, state: &metadata::Partition, cx: &Context<'_, C>) -> Self {
        let node = cx.settings.node;
        let is_throttled =
            || !state.isr.contains(&node) && log.config().throttled_followers.contains(log.id.index, node);
        let portion = cx.settings.follower_portion.filter(|_| is_throttled());
        Self { portion, wants_batches: wants_batches(log, cx.cluster) }
    }
}

impl Follower {
    pub(super) fn new<C>(leader: LeaderShard, log: &Log, state: &metadata::Partition, cx: &mut Context<'_, C>) -> Self {
        cx.emit(Effect::Follower(leader, FollowerEffect::Join));
        cx.emit(Effect::Follower(leader, FollowerEffect::ReportDue));
        Self {
            epoch: state.leader_epoch,
            leader,
            serial: None,
            terms: Terms::of(log, state, cx),
            reported: Default::default(),
            is_report_due: true,
            marks: Watermarks::default(),
            unconfirmed: None,
            is_storing_start: false,
        }
    }

    pub(super) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub(super) fn leader(&self) -> LeaderShard {
        self.leader
    }

    pub fn is_subscribed(&self, leader: LeaderShard, serial: Serial) -> bool {
        self.leader == leader && self.serial == Some(serial)
    }

    pub(super) fn leave<C>(self, cx: &mut Context<'_, C>) {
        self.tell_link(FollowerEffect::Leave(self.serial), cx);
    }

    pub(super) fn subscribe_again<C>(&mut self, cx: &mut Context<'_, C>) {
        (self.serial, self.is_report_due) = (None, true);
        self.tell_link(FollowerEffect::ReportDue, cx);
    }

    pub(super) fn review_subscription<C>(&mut self, log: &Log, state: &metadata::Partition, cx: &mut Context<'_, C>) {
        let terms = Terms::of(log, state, cx);
        if std::mem::replace(&mut self.terms, terms) != terms {
            self.subscribe_again(cx);
        }
    }

    /// The first over a link subscribes, and the others say how far the log has come.
    pub(super) fn next_report(&mut self, log: &Log, new_serial: impl FnOnce() -> Serial) -> Message<Report> {
        let (stored, held) = (stored(log), log.held_offset());
        (self.is_report_due, self.reported) = (false, (stored, held));
        let Terms { portion, wants_batches } = self.terms;
        let subscription = || Subscription { leader_epoch: self.epoch, received: log_end(log), stored, portion };
        let body = match self.serial {
            Some(_) if held > stored.synced => Report::Holds { stored, held },
            Some(_) => Report::Progress { stored },
            None if wants_batches => Report::Subscribe { subscription: subscription() },
            None => Report::SubscribeToWatermarks { subscription: subscription() },
        };
        Message { id: log.id, serial: *self.serial.get_or_insert_with(new_serial), body }
    }

    pub(super) fn on_notice<E: Env>(
        &mut self,
        Message { serial, body: notice, .. }: Message<Notice>,
        batches: Bytes,
        (store, log): (&Rc<Store<E>>, &Rc<Log>),
        state: &metadata::Partition,
        cx: &mut Context<'_, E>,
    ) -> Result<Next, CopyError> {
        match notice {
            Notice::Batches { marks, len } => {
                match copy(store, log, self.epoch, batches, marks.high_watermark, cx.clock.wall_ms()) {
                    Ok(()) => self.marks = marks,
                    Err(CopyError::Unavailable) => {
                        // Later batches would pass for ones after a gap, if the log took them again by then.
                        self.subscribe_again(cx);
                        return Ok(Next::ReviewRole);
                    }
                    Err(CopyError::Overlap(base)) => return Ok(Next::Truncate(Truncation::To(base), None)),
                    Err(fault) => return Err(fault),
                }
                if len > 0 {
                    self.tell_link(FollowerEffect::Copied(log.clone(), len as usize), cx);
                }
            }
            Notice::Offer { len } => self.tell_link(FollowerEffect::Offered(serial, len), cx),
            Notice::Diverged { end } => {
                let shared = History { epochs: &log.epochs(), end: log.next_offset() }.shared_with(end);
                // A compacted leader's epochs can seem to start early. The cut could take a tombstone and leave its key.
                let starts_over =
                    shared.offset < log.committed_offset() && log.is_compacted() && !state.may_elect(cx.settings.node);
                let truncation = if starts_over { Truncation::ALL } else { Truncation::To(shared.offset) };
                return Ok(self.on_divergence(serial, Divergence { shared, truncation }, log, cx));
            }
            Notice::StartOver { at } => {
                let (shared, truncation) = (LogEnd { epoch: None, offset: at }, Truncation::StartOver(at));
                return Ok(self.on_divergence(serial, Divergence { shared, truncation }, log, cx));
            }
            Notice::ConfirmTruncation {} => {
                return Ok(self.unconfirmed.take().map_or(Next::Follow, |it| it.truncate(log, cx.cluster)));
            }
            Notice::Elsewhere { shard } => {
                self.tell_link(FollowerEffect::Leave(None), cx);
                *self = Self::new(LeaderShard { shard, ..self.leader }, log, state, cx);
            }
        }
        Ok(Next::Follow)
    }

    /// Records are dropped only once the leader has confirmed that, or the controller has recorded their loss.
    fn on_divergence<C>(&mut self, serial: Serial, divergence: Divergence, log: &Log, cx: &mut Context<'_, C>) -> Next {
        let may_ask = cx.cluster.level >= Level::Four && !is_planted(Fault::TruncationUnchecked);
        if !divergence.drops_records_of(log) || !may_ask || follows_a_loss(log, cx.cluster) {
            return divergence.truncate(log, cx.cluster);
        }
        self.unconfirmed = Some(divergence);
        let (Stored { start, synced }, committed) = (stored(log), log.committed_offset());
        let check = TruncationCheck { leader_epoch: self.epoch, shared: divergence.shared, start, synced, committed };
        self.tell_link(FollowerEffect::Send(serial, Report::CheckTruncation { check }), cx);
        Next::Follow
    }

    /// Takes over the leader's watermarks as far as this log has come, and reports what it has newly stored.
    pub(super) fn advance<E: Env>(&mut self, store: &Store<E>, log: &Rc<Log>, cx: &mut Context<'_, E>) {
        store.commit_to(log, self.marks.high_watermark.min(log.held_offset()));
        store.note_replicated(log, self.marks.replicated.min(log.committed_offset()));
        if self.reported != (stored(log), log.held_offset()) && !std::mem::replace(&mut self.is_report_due, true) {
            self.tell_link(FollowerEffect::ReportDue, cx);
        }
        let start = self.marks.log_start.min(log.committed_offset());
        if start > log.start_offset() && !self.is_storing_start && store.cleaner.raise_start(log, start).is_ok() {
            self.is_storing_start = true;
            cx.emit(Effect::Disk(DiskEffect::StoreStart));
        }
    }

    pub(super) fn on_start_stored(&mut self) {
        self.is_storing_start = false;
    }

    fn tell_link<C>(&self, effect: FollowerEffect, cx: &mut Context<'_, C>) {
        cx.emit(Effect::Follower(self.leader, effect));
    }
}

fn stored(log: &Log) -> Stored {
    Stored { start: log.start_offset(), synced: log.durable_offset() }
}

/// One whose disk is full goes on hearing of its leader's start, so that it can free room. That needs level 4.
pub(super) fn wants_batches(log: &Log, cluster: &Image) -> bool {
    log.takes_batches() || !log.is_writable() || cluster.level < Level::Four
}

/// Whether the controller has recorded that committed records may be gone, since this log's last was written.
pub(super) fn follows_a_loss(log: &Log, cluster: &Image) -> bool {
    cluster.last_loss(log.id) > log.last_epoch()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CopyError {
    #[error("a batch from the leader is cut short or fails its checksum")]
    Damaged,
    /// As in KAFKA-18723: it may come from a log that has been truncated and written again.
    #[error("a batch from the leader is of epoch {}, which does not fit the subscription or the log", .0.0)]
    WrongEpoch(LeaderEpoch),
    #[error("the log ends inside the leader's batch at {0}")]
    Overlap(Offset),
    #[error("the log takes no writes")]
    Unavailable,
}

pub fn log_end(log: &Log) -> LogEnd {
    LogEnd { epoch: log.last_epoch(), offset: log.next_offset() }
}

/// Puts batches into a log byte for byte. Those before one that fails stay there. `epoch` is the one that was
/// subscribed under, and `high_watermark` the source's.
pub fn copy<E: Env>(
    store: &Rc<Store<E>>,
    log: &Rc<Log>,
    epoch: LeaderEpoch,
    mut batches: Bytes,
    high_watermark: Offset,
    now_ms: i64,
) -> Result<(), CopyError> {
    while !batches.is_empty() {
        let header = check(&batches, log_end(log), epoch)?;
        store.append_copy(log, batches.split_to(header.len), header, now_ms).map_err(|_| CopyError::Unavailable)?;
        if header.next_offset() <= high_watermark {
            store.note_old_copy(log, &header, now_ms);
        }
    }
    Ok(())
}

fn check(batches: &[u8], end: LogEnd, epoch: LeaderEpoch) -> Result<Header, CopyError> {
    let is_whole = |header: &Header| batches.get(..header.len).is_some_and(|batch| header.crc_matches([batch]));
    let is_placed = |header: &Header| header.base_offset >= Offset(0) && header.next_offset() < Offset(i64::MAX);
    match Header::parse(batches).filter(is_whole).filter(is_placed).ok_or(CopyError::Damaged)? {
        Header { leader_epoch, .. } if leader_epoch > epoch || Some(leader_epoch) < end.epoch => {
            Err(CopyError::WrongEpoch(leader_epoch))
        }
        Header { base_offset, .. } if base_offset < end.offset => Err(CopyError::Overlap(base_offset)),
        header => Ok(header),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::testing::BatchBuilder;

    fn batch(offset: i64, epoch: i32) -> Vec<u8> {
        let mut bytes = BatchBuilder::new().record(None, b"value", 1).build().to_vec();
        let header = Header::parse(&bytes).unwrap();
        Header { base_offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), ..header }.seal(&mut bytes);
        bytes
    }

    fn verdict(batch: &[u8]) -> Result<i64, CopyError> {
        let end = LogEnd { epoch: Some(LeaderEpoch(3)), offset: Offset(10) };
        check(batch, end, LeaderEpoch(5)).map(|header| header.base_offset.0)
    }

    #[test]
    fn a_gap_is_taken_and_an_overlap_is_not() {
        assert_eq!([10, 70, 9].map(|at| verdict(&batch(at, 4))), [Ok(10), Ok(70), Err(CopyError::Overlap(Offset(9)))]);
    }

    #[test]
    fn a_batch_newer_than_the_subscription_or_older_than_the_log_is_dropped() {
        let wrong = |epoch| Err(CopyError::WrongEpoch(LeaderEpoch(epoch)));
        assert_eq!([2, 3, 5, 6].map(|epoch| verdict(&batch(10, epoch))), [wrong(2), Ok(10), Ok(10), wrong(6)]);
    }

    #[test]
    fn a_damaged_batch_is_not_copied() {
        let mut bytes = batch(10, 4);
        assert_eq!(verdict(&bytes[..bytes.len() - 1]), Err(CopyError::Damaged));
        *bytes.last_mut().unwrap() ^= 1;
        assert_eq!(verdict(&bytes), Err(CopyError::Damaged));
    }
}
