//! What happens before a follower cuts records that may be committed. No clean election asks that of it, unless the
//! leader has lost records without anyone noticing, as when it was put back from a snapshot taken just before a crash.
//!
//! The follower objects. The leader judges, since only it knows what it has committed. The controller then elects
//! another leader, or records that the records are lost.

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::warn;

use super::feed::Feed;
use super::roles::Mend;
use super::upstream::Upstream;
use crate::controller::{BrokerRun, MismatchReport};
use crate::env::Env;
use crate::replica::follower::log_end;
use crate::replica::objection::{Finding, Objection, Tenure};
use crate::replica::stream::{Message, Notice, Report, Serial};
use crate::shard::Shard;
use crate::storage::{Log, Records};
use crate::types::planted::{Fault, is_planted};
use crate::types::{Level, LogEnd, PartitionId};

/// What the node and its shards share about whether this run's logs carry on from the last run's.
#[derive(Default)]
pub struct Continuity {
    /// If not, a copy from the last moments of that run looks the same as what it left.
    stopped_cleanly: bool,
    /// Some replicas were put back from a copy, and may have missed tombstones.
    pub(in crate::shard) is_catching_up: bool,
    has_written: AtomicBool,
}

impl Continuity {
    pub fn new(stopped_cleanly: bool, is_catching_up: bool) -> Self {
        Self { stopped_cleanly, is_catching_up, has_written: AtomicBool::new(false) }
    }

    /// Whether a replicated log has been written since the last call.
    pub fn take_writes(&self) -> bool {
        self.has_written.swap(false, Ordering::Relaxed)
    }

    /// It looks first, so that the shards do not fight over a cache line.
    pub(super) fn note_write(&self) {
        if !self.has_written.load(Ordering::Relaxed) {
            self.has_written.store(true, Ordering::Relaxed);
        }
    }

    /// The end of a log that was just opened, unless it is known to have all that it ever acknowledged.
    pub(in crate::shard) fn unproven_end(&self, log: &Log) -> Option<LogEnd> {
        (!self.stopped_cleanly).then(|| log_end(log))
    }
}

/// What a leader asks of a follower whose log it cannot continue.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The most that the two logs can have in common.
    pub shared: LogEnd,
    pub mend: Mend,
}

impl Cut {
    /// Other than those that the leader has deleted.
    fn drops_records_of(&self, log: &Log) -> bool {
        self.shared.offset.max(log.start_offset()) < log.next_offset()
    }
}

impl<E: Env> Shard<E> {
    /// On a follower.
    pub(super) fn mend_or_object(self: &Rc<Self>, (upstream, serial): (&Rc<Upstream>, Serial), log: &Log, cut: Cut) {
        let (id, shared) = (log.id, cut.shared);
        let may_object = self.cluster().level >= Level::Four && !is_planted(Fault::FollowerNeverObjects);
        if !cut.drops_records_of(log) || !may_object || self.follows_a_loss(log) {
            return self.cut(log, cut);
        }
        self.with_follower(upstream, id, |following, _| {
            following.disputed = Some(cut);
            let (start, synced, committed) = (log.start_offset(), log.durable_offset(), log.committed_offset());
            let objection = Objection { leader_epoch: following.epoch, shared, start, synced, committed };
            upstream.tell(Message { id, serial, body: Report::Object { objection } });
        });
    }

    /// Whether the controller has recorded that committed records may be gone, since this log's last was written.
    pub(super) fn follows_a_loss(&self, log: &Log) -> bool {
        self.cluster().last_loss(log.id) > log.last_epoch()
    }

    /// Sets aside what may have been acknowledged first.
    pub(super) fn cut(self: &Rc<Self>, log: &Log, cut: Cut) {
        // The gaps in a compacted leader's log can make a follower cut what that leader has too.
        let is_committed = cut.shared.offset < log.committed_offset() && !log.is_compacted();
        let is_loss = cut.drops_records_of(log) && (is_committed || self.follows_a_loss(log));
        self.mend_after_keeping(log.id, cut.mend, is_loss.then_some(cut.shared.offset));
    }

    /// On a leader. An objection from an epoch that is over gets no answer, as a subscription does not.
    pub(super) fn judge(self: &Rc<Self>, feed: &Feed, message: Message<Objection>) {
        let follower = feed.run();
        let Message { id, serial, body: objection @ Objection { leader_epoch, .. } } = message;
        let finding = self.with_partition(id, |partition| {
            let (counts_on_follower, unproven_end) = (partition.state.counts_on(follower.node), partition.unproven_end);
            let leader = &partition.leading().filter(|leading| leading.leader.epoch == leader_epoch)?.leader;
            let tenure = Tenure {
                start: leader.log.start_offset(),
                epoch_start: leader.epoch_start,
                high_watermark: leader.log.committed_offset(),
                unproven_end: unproven_end.filter(|&end| end == log_end(&leader.log)),
                is_compacted: leader.log.is_compacted(),
                counts_on_follower,
            };
            Some(objection.judge(tenure))
        });
        match finding.flatten() {
            None => {}
            Some(None) => feed.post(Message { id, serial, body: Notice::Overruled {} }, Records::default()),
            // It is about to be unfenced, and could not take over before that.
            Some(Some(Finding::FollowerIsLonger))
                if self.cluster().active_epoch(follower.node) != Some(follower.epoch) =>
            {
                feed.objections.borrow_mut().insert(id, message);
            }
            Some(Some(finding)) => {
                self.step_down_for(id, finding, objection, follower);
                self.replication.reports.report_dispute(MismatchReport { id, leader_epoch, follower, finding });
            }
        }
    }

    fn step_down_for(self: &Rc<Self>, id: PartitionId, finding: Finding, objection: Objection, follower: BrokerRun) {
        if finding != Finding::FollowerIsLonger {
            let (name, from, to) = (self.name_of(id), objection.shared.offset, objection.committed);
            warn!(
                "this leader of {name} lacks the offsets {from} to {to}, which broker {} has as committed",
                follower.node.0
            );
        }
        if finding != Finding::Conflict {
            self.with_partition(id, |partition| partition.resigned_in = Some(objection.leader_epoch));
            self.take_role(id);
        }
    }
}
