//! One replica of a partition: its role, the changes between roles, and which role gets each event.
//!
//! A change of leader begins at `on_metadata`, and reads on from there.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tracing::warn;

use super::follower::{self, CopyError, Follower, Next, Truncation};
use super::messages::{Message, Notice, Report, Serial, Stored, Subscription};
use super::truncation::{LogMismatch, TruncationCheck};
use super::{
    Append, Context, ControllerEffect, DiskEffect, Effect, FollowerRun, Leader, LeaderShard, StreamEffect, StreamId,
    Streams, Uncommitted, VerificationGuard,
};
use crate::config::TopicConfig;
use crate::env::Env;
use crate::metadata;
use crate::protocol::marker::Marker;
use crate::storage::{Log, Records, Store};
use crate::types::{ErrorCode, LeaderEpoch, Level, LogEnd, NodeId, Offset, Waiter};

/// Users set the level of these lines by this name.
const LOG_TARGET: &str = "bobbin::shard";

pub struct Partition<E: Env> {
    store: Rc<Store<E>>,
    log: Rc<Log>,
    state: metadata::Partition,
    role: Role<E>,
    /// Its topic's name, if a coordinator keeps its state there.
    internal_topic: Option<&'static str>,
    loss: Loss,
    /// It is compacted, and may have missed tombstones while it was no replica, or since it was copied.
    may_have_dead_keys: bool,
    /// Where its log ended when it was opened, if the last run did not stop cleanly.
    end_after_crash: Option<LogEnd>,
    /// It led in this epoch, until it met a follower that should lead instead.
    resigned_in: Option<LeaderEpoch>,
    /// The high watermark and the log start that fetches were last woken for. The last stable offset follows from these.
    announced: (Offset, Offset),
}

enum Role<E: Env> {
    Leader(Leader<E>),
    Follower(Follower),
    /// There is no leader to follow, or the log is damaged.
    Idle,
    /// The log is being truncated or repaired, or the controller told of its loss. Only `on_recovery` ends this.
    Recovering,
}

/// What the metadata and the state of the log call for.
#[derive(Clone, Copy)]
enum Step {
    Lead,
    Follow(NodeId),
    Wait,
    ReportLoss,
    Repair,
    /// In place of a repair before level 4, when no replica answers one that is being repaired.
    CopyDamaged,
    /// For a log that may have dead keys.
    CopyCompacted,
}

/// How far the last loss of the log's data has been dealt with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    Unreported,
    /// The controller has committed it.
    Reported,
    /// The log has all again that it had.
    Repaired,
}

/// How a recovery has ended.
#[derive(Clone, Copy)]
pub enum Recovery {
    /// Or has failed to be.
    Truncated,
    LossReported {
        is_committed: bool,
    },
    Repaired {
        may_be_short: bool,
    },
}

/// What is known of a log's past when it is opened.
pub struct Opening<'a> {
    pub node: NodeId,
    pub topic: &'a str,
    pub is_new: bool,
    pub last_run: LastRun,
}

#[derive(Clone, Copy, Default)]
pub struct LastRun {
    /// If not, a copy from its last moments looks the same as what it left.
    pub stopped_cleanly: bool,
    /// Some replicas were put back from a copy since, and may have missed tombstones.
    pub is_restored: bool,
}

impl<E: Env> Partition<E> {
    /// It is idle until `review_role`.
    pub fn new(store: Rc<Store<E>>, log: Rc<Log>, state: metadata::Partition, opening: Opening<'_>) -> Self {
        // All of a sole replica is committed, and must stay so if it gains followers before its next write.
        store.set_replicated(&log, state.replicas.len() > 1);
        let was_away = !opening.is_new && (state.is_adding(opening.node) || opening.last_run.is_restored);
        Self {
            role: Role::Idle,
            internal_topic: metadata::Topic::INTERNAL.into_iter().find(|&name| name == opening.topic),
            loss: Loss::Unreported,
            may_have_dead_keys: was_away && !state.may_elect(opening.node) && log.is_compacted(),
            end_after_crash: (!opening.last_run.stopped_cleanly).then(|| follower::log_end(&log)),
            resigned_in: None,
            announced: (Offset(-1), Offset(-1)),
            store,
            log,
            state,
        }
    }

    pub fn store(&self) -> &Rc<Store<E>> {
        &self.store
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn state(&self) -> &metadata::Partition {
        &self.state
    }

    pub fn internal_topic(&self) -> Option<&'static str> {
        self.internal_topic
    }

    pub fn leader(&self) -> Option<&Leader<E>> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    /// For the events of a link with a follower that move no offset.
    pub fn streams(&mut self) -> Option<Streams<'_, E>> {
        if let Role::Leader(leader) = &mut self.role { Some(leader.streams()) } else { None }
    }

    pub fn follower(&self) -> Option<&Follower> {
        if let Role::Follower(follower) = &self.role { Some(follower) } else { None }
    }

    pub fn is_recovering(&self) -> bool {
        matches!(self.role, Role::Recovering)
    }

    pub fn is_repaired(&self) -> bool {
        self.loss == Loss::Repaired
    }
}

/// Changes of role.
impl<E: Env> Partition<E> {
    pub fn on_metadata(&mut self, state: metadata::Partition, cx: &mut Context<'_, E>) {
        let node = cx.settings.node;
        // It has been dropped and added again while this broker heard nothing.
        self.may_have_dead_keys |= state.is_adding(node) && !self.state.is_adding(node) && self.log.is_compacted();
        self.may_have_dead_keys &= !state.may_elect(node);
        self.state = state;
        cx.emit(Effect::WakeFetches);
        self.review_role(cx);
    }

    /// Takes the role that the metadata and the state of the log call for. Safe to call at any time.
    pub fn review_role(&mut self, cx: &mut Context<'_, E>) {
        let (node, log, isr) = (cx.settings.node, &self.log, &self.state.isr);
        self.store.set_replicated(log, self.state.replicas.len() > 1);
        self.store.ack_from_memory(log, log.config().acks_from_memory && self.internal_topic.is_none());
        if log.is_readable() && !log.takes_batches() && isr.len() > 1 && isr.contains(&node) {
            cx.emit(Effect::Controller(ControllerEffect::Halted));
        }
        // Whenever the partition waits for this replica, since the report of its loss may arrive after its repair.
        if log.is_readable() && self.state.last_known == Some(node) && self.is_repaired() {
            cx.emit(Effect::Controller(ControllerEffect::Repaired));
        }

        let (step, epoch) = (self.next_step(cx), self.state.leader_epoch);
        match (&mut self.role, step) {
            (Role::Recovering, _) | (Role::Idle, Step::Wait) => {}
            (Role::Follower(follower), Step::Follow(_)) if follower.epoch() == epoch => {}
            (Role::Leader(leader), Step::Lead) if leader.epoch() == epoch => {}
            // Nobody has led in between, as when a replica is dropped. Its producers need not notice.
            (Role::Leader(leader), Step::Lead) if leader.epoch().0 + 1 == epoch.0 => {
                leader.renew(epoch, cx);
                self.announce_end_of_role(cx);
            }
            _ => {
                self.end_role(ErrorCode::NotLeaderOrFollower, cx);
                self.take_step(step, cx);
            }
        }

        if let Role::Leader(leader) = &mut self.role {
            leader.update_isr(&self.state, cx);
        }
        self.review_subscription(cx);
        self.advance(cx);
        self.tell_coordinator(Effect::RoleReviewed, cx);
    }

    fn next_step(&self, cx: &Context<'_, E>) -> Step {
        let (node, state, log) = (cx.settings.node, &self.state, &self.log);
        if log.is_lost() {
            return match state.leader {
                _ if self.loss != Loss::Reported => Step::ReportLoss,
                _ if state.replicas.len() > 1 && cx.cluster.level >= Level::Four => Step::Repair,
                // What is left is given up only once nobody counts on it, and there is a better copy.
                Some(_) if !state.counts_on(node) => Step::CopyDamaged,
                _ => Step::Wait,
            };
        }
        let can_follow = log.takes_batches() || !follower::wants_batches(log, cx.cluster);
        match state.leader {
            Some(_) if self.resigned_in == Some(state.leader_epoch) => Step::Wait,
            Some(leader) if leader == node => Step::Lead,
            Some(_) if !can_follow || log.is_paused() => Step::Wait,
            Some(_) if self.may_have_dead_keys && !state.may_elect(node) => Step::CopyCompacted,
            Some(leader) => Step::Follow(leader),
            None => Step::Wait,
        }
    }

    /// Leaves it idle. Producers that wait on the old role are told `code`.
    pub fn end_role(&mut self, code: ErrorCode, cx: &mut Context<'_, E>) {
        match std::mem::replace(&mut self.role, Role::Idle) {
            Role::Leader(leader) => leader.resign(code, cx),
            Role::Follower(follower) => follower.leave(cx),
            Role::Idle | Role::Recovering => {}
        }
        self.announce_end_of_role(cx);
    }

    fn announce_end_of_role(&self, cx: &mut Context<'_, E>) {
        self.tell_coordinator(Effect::RoleEnded, cx);
        cx.emit(Effect::WakeFetches);
    }

    fn take_step(&mut self, step: Step, cx: &mut Context<'_, E>) {
        match step {
            Step::Lead => {
                self.role = Role::Leader(Leader::new(self.store.clone(), self.log.clone(), self.state.leader_epoch));
            }
            Step::Follow(node) => {
                // The shard is a guess, which the leader corrects.
                let leader = LeaderShard { node, shard: cx.settings.shard };
                self.role = Role::Follower(Follower::new(leader, &self.log, &self.state, cx));
            }
            Step::Wait => {}
            Step::ReportLoss => {
                (self.role, self.loss) = (Role::Recovering, Loss::Unreported);
                cx.emit(Effect::Controller(ControllerEffect::Lost));
            }
            Step::Repair => {
                self.role = Role::Recovering;
                cx.emit(Effect::Disk(DiskEffect::Repair));
            }
            Step::CopyDamaged => {
                let name = cx.cluster.name_of(self.log.id);
                warn!(target: LOG_TARGET, "copying the damaged partition {name} from its leader");
                self.truncate(Truncation::ALL, None, cx);
            }
            Step::CopyCompacted => {
                self.may_have_dead_keys = false;
                let is_loss = self.log.size() > 0 && follower::follows_a_loss(&self.log, cx.cluster);
                self.truncate(Truncation::ALL, is_loss.then_some(Offset(0)), cx);
            }
        }
    }

    /// The records from `set_aside` on are first copied to a file of their own.
    pub fn truncate(&mut self, truncation: Truncation, set_aside: Option<Offset>, cx: &mut Context<'_, E>) {
        self.end_role(ErrorCode::NotLeaderOrFollower, cx);
        self.role = Role::Recovering;
        cx.emit(Effect::Disk(DiskEffect::Truncate(truncation, set_aside)));
    }

    pub fn on_recovery(&mut self, recovery: Recovery, cx: &mut Context<'_, E>) {
        if self.is_recovering() {
            self.role = Role::Idle;
            self.loss = match recovery {
                Recovery::Truncated if self.loss != Loss::Reported || self.log.is_lost() => self.loss,
                Recovery::LossReported { is_committed: true } => Loss::Reported,
                Recovery::Repaired { may_be_short: false } => Loss::Repaired,
                _ => Loss::Unreported,
            };
        }
        self.review_role(cx);
    }

    pub fn on_config(&mut self, config: Arc<TopicConfig>, cx: &mut Context<'_, E>) {
        self.store.reconfigure(&self.log, config);
        self.review_role(cx);
    }

    /// `copy` is level with the log, in another directory. Both are paused.
    pub fn replace_log(&mut self, store: &Rc<Store<E>>, copy: &Rc<Log>, cx: &mut Context<'_, E>) {
        copy.pause(true);
        store.reconfigure(copy, self.log.config().clone());
        store.commit_to(copy, self.log.committed_offset());
        store.set_replicated(copy, self.state.replicas.len() > 1);
        (self.store, self.log) = (store.clone(), copy.clone());
        if let Role::Leader(leader) = &mut self.role {
            leader.replace_log(store.clone(), copy.clone());
        }
        cx.emit(Effect::WakeFetches);
    }
}

/// Events of any role.
impl<E: Env> Partition<E> {
    /// Does all that the log's offsets and the followers' now allow. It is the event of a sync, and ends most others.
    pub fn advance(&mut self, cx: &mut Context<'_, E>) {
        match &mut self.role {
            Role::Leader(leader) => leader.advance(cx),
            Role::Follower(follower) => follower.advance(&self.store, &self.log, cx),
            Role::Idle | Role::Recovering => {}
        }
        let (committed, start) = (self.log.committed_offset(), self.log.start_offset());
        let before = std::mem::replace(&mut self.announced, (committed, start));
        if before.0 != committed {
            self.tell_coordinator(Effect::Committed(committed), cx);
        }
        if before != (committed, start) {
            cx.emit(Effect::WakeFetches);
        }
    }

    pub fn on_tick(&mut self, cx: &mut Context<'_, E>) {
        if self.leader().is_some_and(Leader::needs_timer) {
            self.advance(cx);
        }
        if let Role::Leader(leader) = &mut self.role {
            leader.on_tick(cx);
        }
    }

    fn tell_coordinator(&self, effect: Effect, cx: &mut Context<'_, E>) {
        if self.internal_topic.is_some() {
            cx.emit(effect);
        }
    }
}

/// A leader's events.
impl<E: Env> Partition<E> {
    /// The leader, for one that is about to append to it. Otherwise, what to tell a client.
    pub fn writer(&mut self, cx: &mut Context<'_, E>) -> Result<&mut Leader<E>, ErrorCode> {
        match &mut self.role {
            _ if cx.is_closing => Err(ErrorCode::NotLeaderOrFollower),
            Role::Leader(leader) if !self.log.is_paused() => {
                leader.start_timer(cx);
                Ok(leader)
            }
            _ if self.log.is_readable() => Err(ErrorCode::NotLeaderOrFollower),
            _ => Err(ErrorCode::KafkaStorageError),
        }
    }

    pub fn append(&mut self, append: Append, waiter: Waiter, cx: &mut Context<'_, E>) {
        let held = self.log.held_offset();
        match self.writer(cx) {
            Ok(leader) => leader.append(append, waiter, cx),
            Err(code) => cx.refuse(waiter, append, code),
        }
        // It is acknowledged from memory, so no write will end soon and wake its followers and readers.
        if self.log.held_offset() > held {
            self.advance(cx);
        }
    }

    pub fn append_marker(&mut self, marker: Marker, waiter: Waiter, cx: &mut Context<'_, E>) {
        match self.writer(cx).and_then(|leader| leader.append_marker(marker, waiter, cx)) {
            Ok(()) => self.tell_coordinator(Effect::MarkerAppended(marker), cx),
            Err(code) => cx.answer(waiter, Err(code)),
        }
    }

    /// For a batch that was deferred. It may have been committed since, and this replica have ceased to lead.
    pub fn await_commit(&mut self, batch: Uncommitted, deadline: Duration, waiter: Waiter, cx: &mut Context<'_, E>) {
        if let Some(appended) = batch.committed_in(&self.log) {
            cx.answer(waiter, Ok(appended));
        } else if let Err(code) = self.writer(cx).and_then(|leader| leader.await_commit(batch, deadline, waiter, cx)) {
            cx.answer(waiter, Err(code));
        }
    }

    /// A leader that has resigned meanwhile has answered the waiting batches itself.
    pub fn on_verified(
        &mut self,
        guard: &Rc<VerificationGuard>,
        verdict: Result<(), ErrorCode>,
        cx: &mut Context<'_, E>,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            leader.on_verified(guard, if cx.is_closing { Err(ErrorCode::NotLeaderOrFollower) } else { verdict }, cx);
            leader.start_timer(cx);
        }
    }

    /// Says whether it was answered, which it is only by the leader of its epoch.
    pub fn on_subscription(
        &mut self,
        stream: StreamId,
        follower: FollowerRun,
        subscription: Subscription,
        wants_batches: bool,
        cx: &mut Context<'_, E>,
    ) -> bool {
        let Role::Leader(leader) = &mut self.role else { return false };
        if leader.epoch() != subscription.leader_epoch || !self.state.replicas.contains(&follower.node) {
            return false;
        }
        match leader.streams().check_prefix(subscription.received, self.state.counts_on(follower.node)) {
            Ok(()) => {
                leader.streams().open(stream, follower, subscription, wants_batches, cx);
                self.on_progress(stream, subscription.stored, subscription.stored.synced, cx);
            }
            Err(notice) => cx.emit(Effect::Stream(stream, StreamEffect::Send(notice, Records::default()))),
        }
        true
    }

    /// Says whether the stream is open.
    pub fn on_progress(&mut self, stream: StreamId, stored: Stored, held: Offset, cx: &mut Context<'_, E>) -> bool {
        let is_open = self.streams().is_some_and(|mut streams| streams.on_progress(stream, stored, held, cx));
        if is_open {
            self.advance(cx);
        }
        is_open
    }

    /// A follower would lose records if it truncated as it was told. Says `false` if that must be judged again later.
    /// A check from an epoch that is over gets no answer, as a subscription does not.
    pub fn on_truncation_check(
        &mut self,
        stream: StreamId,
        follower: FollowerRun,
        check: TruncationCheck,
        cx: &mut Context<'_, E>,
    ) -> bool {
        let Some(leader) = self.leader().filter(|leader| leader.epoch() == check.leader_epoch) else { return true };
        let Some(mismatch) = leader.judge(check, self.end_after_crash, self.state.counts_on(follower.node)) else {
            cx.emit(Effect::Stream(stream, StreamEffect::Send(Notice::ConfirmTruncation {}, Records::default())));
            return true;
        };
        if mismatch != LogMismatch::FollowerIsLonger {
            let (name, from, to) = (cx.cluster.name_of(self.log.id), check.shared.offset, check.committed);
            let node = follower.node.0;
            warn!(
                target: LOG_TARGET,
                "this leader of {name} lacks the offsets {from} to {to}, which broker {node} has as committed"
            );
        } else if cx.cluster.active_epoch(follower.node) != Some(follower.broker_epoch) {
            // It is about to be unfenced, and could not take over before that.
            return false;
        }
        if mismatch != LogMismatch::Conflict {
            self.resigned_in = Some(check.leader_epoch);
            self.review_role(cx);
        }
        cx.emit(Effect::Controller(ControllerEffect::Mismatch(check.leader_epoch, follower, mismatch)));
        true
    }
}

/// A follower's events. Those from a link name it, and count only if it is still the follower's.
impl<E: Env> Partition<E> {
    /// An error is the leader's fault, and ends the link.
    pub fn on_notice(
        &mut self,
        from: LeaderShard,
        notice: Message<Notice>,
        batches: Bytes,
        cx: &mut Context<'_, E>,
    ) -> Result<(), CopyError> {
        let Role::Follower(follower) = &mut self.role else { return Ok(()) };
        if !follower.is_subscribed(from, notice.serial) || cx.is_closing {
            return Ok(());
        }
        let next = follower.on_notice(notice, batches, (&self.store, &self.log), &self.state, cx);
        if let Notice::Batches { .. } = notice.body {
            self.advance(cx);
        }
        match next? {
            Next::Follow => {}
            Next::ReviewRole => self.review_role(cx),
            Next::Truncate(truncation, set_aside) => self.truncate(truncation, set_aside, cx),
        }
        Ok(())
    }

    pub fn next_report(&mut self, to: LeaderShard, new_serial: impl FnOnce() -> Serial) -> Option<Message<Report>> {
        let Role::Follower(follower) = &mut self.role else { return None };
        (follower.leader() == to).then(|| follower.next_report(&self.log, new_serial))
    }

    pub fn on_link_lost(&mut self, to: LeaderShard, cx: &mut Context<'_, E>) {
        if let Role::Follower(follower) = &mut self.role
            && follower.leader() == to
        {
            follower.subscribe_again(cx);
        }
    }

    /// For a change of the follower's throttle.
    pub fn review_subscription(&mut self, cx: &mut Context<'_, E>) {
        if let Role::Follower(follower) = &mut self.role {
            follower.review_subscription(&self.log, &self.state, cx);
        }
    }

    pub fn on_start_stored(&mut self, cx: &mut Context<'_, E>) {
        if let Role::Follower(follower) = &mut self.role {
            follower.on_start_stored();
        }
        self.advance(cx);
    }
}
