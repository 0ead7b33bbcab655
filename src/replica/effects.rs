//! What a partition may look at while it handles an event, and what it asks its shard to do.

use std::rc::Rc;
use std::time::Duration;

use super::follower::Truncation;
use super::messages::{Notice, Report, Serial};
use super::truncation::LogMismatch;
use super::{Append, Appended, FollowerRun, LeaderShard, Proposal, StreamId, Uncommitted, VerificationGuard};
use crate::metadata::Image;
use crate::protocol::marker::Marker;
use crate::storage::{Log, Records};
use crate::types::{ErrorCode, LeaderEpoch, NodeId, Offset, ShardId, Waiter};

/// The broker's settings that concern its replicas.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub node: NodeId,
    pub shard: ShardId,
    pub max_lag: Duration,
    pub slow_sync: Option<Duration>,
    pub reads_by_rack: bool,
    /// How many bytes are copied at a time under each of the two replication throttles, if it is set.
    pub leader_portion: Option<u32>,
    pub follower_portion: Option<u32>,
}

pub struct Context<'a, C> {
    /// Not a reading, since most produces can do without a fresh one.
    pub clock: &'a C,
    pub cluster: &'a Image,
    pub settings: &'a Settings,
    /// The stores are taking their last checkpoint.
    pub is_closing: bool,
    pub effects: &'a mut Vec<Effect>,
}

impl<C> Context<'_, C> {
    pub(super) fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn answer(&mut self, waiter: Waiter, result: Result<Appended, ErrorCode>) {
        self.emit(Effect::Answer(waiter, result));
    }

    #[cold]
    pub fn refuse(&mut self, waiter: Waiter, append: Append, code: ErrorCode) {
        self.emit(Effect::Refuse(waiter, Box::new(append), code));
    }
}

/// Effects must be carried out in order, and before any other task runs.
pub enum Effect {
    Answer(Waiter, Result<Appended, ErrorCode>),
    /// The batch is not in the log.
    Refuse(Waiter, Box<Append>, ErrorCode),
    /// The batch is in the log, and its connection is to take over the wait for followers.
    Defer(Waiter, Uncommitted),
    /// Ask the transaction's coordinator, and give its word to `Partition::on_verified`.
    Verify(Rc<VerificationGuard>),
    /// Call `Partition::on_tick` soon, once.
    StartTimer,
    /// Something has changed that a fetch could show.
    WakeFetches,
    Stream(StreamId, StreamEffect),
    Follower(LeaderShard, FollowerEffect),
    Controller(ControllerEffect),
    Disk(DiskEffect),

    // The rest are for a coordinator, and come only from the partitions of internal topics.
    MarkerAppended(Marker),
    Committed(Offset),
    RoleEnded,
    RoleReviewed,
}

/// From a leader, for its link with one follower.
pub enum StreamEffect {
    Opened,
    Closed,
    /// Call `Streams::send` when the link has room.
    Ready,
    /// It has only watermarks to send. Call `Streams::wake` when a frame goes anyway, or after a tick.
    ReadySoon,
    Send(Notice, Records),
    /// Its next batches have left the cache. `Streams::on_read` takes them.
    ReadFromDisk,
    /// As `ReadFromDisk`, at the rate of a throttle. The number tells this wait from the stream's earlier ones.
    Throttled(u32),
    Unthrottled,
}

/// From a follower, for its link with its leader.
pub enum FollowerEffect {
    Join,
    /// With the subscription to end, if any.
    Leave(Option<Serial>),
    /// Call `Partition::next_report` when the link has room.
    ReportDue,
    Send(Serial, Report),
    /// The leader offers this many bytes, which the follower's throttle must allow.
    Offered(Serial, u32),
    /// This many bytes have been appended, and are not synced yet.
    Copied(Rc<Log>, usize),
}

pub enum ControllerEffect {
    ProposeIsr(Proposal),
    /// The log is damaged. `Partition::on_recovery` must hear how the report went.
    Lost,
    /// The log takes no batches, so it should leave the ISR.
    Halted,
    /// It has all again that it had when it was lost.
    Repaired,
    /// A follower has records that its leader in this epoch lacks.
    Mismatch(LeaderEpoch, FollowerRun, LogMismatch),
}

/// Work that has to wait for the disk.
pub enum DiskEffect {
    /// First sets aside the records from the given offset on. Ends with `Partition::on_recovery`.
    Truncate(Truncation, Option<Offset>),
    /// Ends with `Partition::on_recovery` or `Partition::truncate`.
    Repair,
    /// Makes the log's new start durable. Ends with `Partition::on_start_stored`.
    StoreStart,
}
