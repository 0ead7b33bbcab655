//! Runs the coordinator of each partition of an internal topic that this shard leads: loads it, feeds it requests and
//! time, appends its records, and holds each answer and job until all records before it are committed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracing::error;

use super::Shard;
use super::mailbox::ReplyTo;
use super::messages::Reply;
use crate::config::TopicConfig;
use crate::coordinator::Machine;
use crate::coordinator::group::Groups;
use crate::coordinator::load::{LoadError, load};
use crate::coordinator::transaction::Transactions;
use crate::env::{Env, Rank, Signal, timeout};
use crate::protocol::marker::Marker;
use crate::protocol::validate::Checked;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

const FIRST_LOAD_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LOAD_RETRY: Duration = Duration::from_secs(30);
/// Keeps a far deadline within what a timer can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

/// How a shard hosts one kind of machine.
pub trait Hosted: Machine + Sized {
    const TOPIC: &str;

    fn table(all: &Coordinators) -> &Table<Self>;

    fn create<E: Env>(shard: &Shard<E>, epoch: LeaderEpoch) -> Self;

    fn log_load(census: Self::Census, partition: i32, records: usize, ms: u128);

    fn reply(answer: Self::Answer) -> Reply;

    fn refusal(code: ErrorCode) -> Reply;

    fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Self::Job)
    -> impl Future<Output = ()>;
}

pub type Table<M> = RefCell<FxHashMap<PartitionId, Rc<Coordinator<M>>>>;

#[derive(Default)]
pub struct Coordinators {
    pub groups: Table<Groups>,
    pub transactions: Table<Transactions>,
}

enum Held<M: Machine> {
    /// With the time at which it is refused instead.
    Answer(ReplyTo, M::Answer, Duration),
    Job(M::Job),
}

pub struct Coordinator<M: Machine> {
    id: PartitionId,
    /// Without a machine, the error that requests get.
    machine: RefCell<Result<M, ErrorCode>>,
    /// The end of the last batch appended, unless it is committed.
    uncommitted: Cell<Option<Offset>>,
    /// In the order of the offsets that they wait for. Tickets bound the answers, and the machine its jobs.
    held: RefCell<VecDeque<(Offset, Held<M>)>>,
    /// Markers beyond what is being loaded. No record comes between them, so only a producer's first one matters.
    missed: RefCell<BTreeMap<i64, Marker>>,
    /// When its task wakes by itself. `None` asks it to look again.
    wakes_at: Cell<Option<Duration>>,
    nudged: Signal,
}

impl<M: Machine> Coordinator<M> {
    fn nudge(&self) {
        self.wakes_at.set(None);
        self.nudged.notify();
    }

    pub fn is_lost(&self) -> bool {
        matches!(*self.machine.borrow(), Err(ErrorCode::NotCoordinator))
    }

    pub fn check_loaded(&self) -> Result<(), ErrorCode> {
        self.machine.borrow().as_ref().map(drop).map_err(|code| *code)
    }
}

impl<E: Env> Shard<E> {
    /// A coordinator runs while its partition is led here and can commit.
    pub(super) fn match_coordinator(self: &Rc<Self>, id: PartitionId) {
        match self.with_partition(id, |partition| partition.internal_topic).flatten() {
            Some(Groups::TOPIC) => self.match_one::<Groups>(id),
            Some(Transactions::TOPIC) => self.match_one::<Transactions>(id),
            _ => {}
        }
    }

    pub(super) fn lose_coordinator(&self, id: PartitionId) {
        self.lose::<Groups>(id);
        self.lose::<Transactions>(id);
    }

    pub(super) fn show_view_to_coordinators(self: &Rc<Self>) {
        self.show_view_to_all::<Groups>();
        self.show_view_to_all::<Transactions>();
    }

    pub(super) fn release_coordinator(self: &Rc<Self>, id: PartitionId, committed: Offset) {
        self.release::<Groups>(id, committed);
        self.release::<Transactions>(id, committed);
    }

    fn match_one<M: Hosted>(self: &Rc<Self>, id: PartitionId) {
        let able = self.with_leader(id, None, |leader| {
            Ok((leader.log.takes_batches() && !leader.lacks_replicas())
                .then(|| (leader.epoch, leader.log.next_offset())))
        });
        match able {
            Ok(Some(_)) if M::table(&self.coordinators).borrow().contains_key(&id) => {}
            Ok(Some((epoch, end))) => self.gain::<M>(id, epoch, end),
            _ => self.lose::<M>(id),
        }
    }

    fn gain<M: Hosted>(self: &Rc<Self>, id: PartitionId, epoch: LeaderEpoch, end: Offset) {
        let coordinator = Rc::new(Coordinator::<M> {
            id,
            machine: RefCell::new(Err(ErrorCode::CoordinatorLoadInProgress)),
            uncommitted: Cell::default(),
            held: RefCell::default(),
            missed: RefCell::default(),
            wakes_at: Cell::default(),
            nudged: Signal::default(),
        });
        M::table(&self.coordinators).borrow_mut().insert(id, coordinator.clone());
        // A new topic serves its first request, instead of sending the client away to retry.
        if end == Offset(0) {
            self.install(&coordinator, M::create(self, epoch));
        }
        let shard = self.clone();
        self.env.spawn(Rank::Data, async move {
            let mut retry = FIRST_LOAD_RETRY;
            while coordinator.machine.borrow().is_err() && !coordinator.is_lost() {
                shard.load_machine(&coordinator, retry).await;
                retry = LONGEST_LOAD_RETRY.min(2 * retry);
            }
            shard.keep_time(&coordinator).await;
        });
    }

    /// The machine is ahead of what was committed, so it is dropped whole. Whoever leads next loads the truth.
    fn lose<M: Hosted>(&self, id: PartitionId) {
        let Some(coordinator) = M::table(&self.coordinators).borrow_mut().remove(&id) else { return };
        let refuse = |to| self.reply(to, M::refusal(ErrorCode::NotCoordinator));
        for (_, held) in coordinator.held.take() {
            if let Held::Answer(to, ..) = held {
                refuse(to);
            }
        }
        if let Ok(mut machine) = coordinator.machine.replace(Err(ErrorCode::NotCoordinator)) {
            machine.abandon();
            machine.effects().answers.drain(..).for_each(|(waiter, _)| refuse(waiter.into()));
        }
        coordinator.nudge();
    }

    async fn load_machine<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, retry: Duration) {
        if coordinator.is_lost() {
            return;
        }
        let (id, began) = (coordinator.id, self.env.now());
        let opened = self.with_leader(id, None, |leader| Ok((leader.store.clone(), leader.log.clone(), leader.epoch)));
        let Ok((store, log, epoch)) = opened else { return self.lose::<M>(id) };
        let (end, mut machine) = (log.next_offset(), M::create(self, epoch));
        coordinator.missed.take();
        // Sooner it would serve a state that may yet be cut away, or take topics that its view lacks for deleted.
        let is_shown = || self.view().image.partition(id).is_some_and(|shown| shown.leader_epoch >= epoch);
        coordinator.nudged.until(|| coordinator.is_lost() || (log.committed_offset() >= end && is_shown())).await;
        if coordinator.is_lost() {
            return;
        }
        let loaded = async {
            let records = load(&self.env, &store, &log, end, &mut machine).await?;
            Ok::<_, LoadError>((records, self.resume(id, &mut machine).await))
        };
        match loaded.await {
            _ if coordinator.is_lost() => {}
            Ok((records, census)) => {
                self.install(coordinator, machine);
                M::log_load(census, id.index, records, (self.env.now() - began).as_millis());
            }
            Err(cause) => {
                error!(
                    partition = id.index,
                    "a coordinator is unavailable, since {} cannot be loaded: {cause}",
                    M::TOPIC
                );
                *coordinator.machine.borrow_mut() = Err(ErrorCode::CoordinatorNotAvailable);
                drop(machine);
                self.env.sleep(retry).await;
            }
        }
    }

    async fn resume<M: Hosted>(&self, id: PartitionId, machine: &mut M) -> M::Census {
        let mut census = M::Census::default();
        self.set_image(id, machine);
        loop {
            machine.set_time(self.env.now(), self.env.wall_ms());
            if !machine.resume(&mut census) {
                return census;
            }
            self.env.yield_now().await;
        }
    }

    fn install<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, mut machine: M) {
        coordinator.missed.take().values().for_each(|marker| machine.replay_marker(marker));
        *coordinator.machine.borrow_mut() = Ok(machine);
        self.show_view(coordinator);
    }

    fn show_view_to_all<M: Hosted>(self: &Rc<Self>) {
        let coordinators: Vec<_> = M::table(&self.coordinators).borrow().values().cloned().collect();
        coordinators.iter().for_each(|coordinator| self.show_view(coordinator));
    }

    fn show_view<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>) {
        if self.drive(coordinator, |machine| self.set_image(coordinator.id, machine)).is_err() {
            coordinator.nudge();
        }
    }

    fn set_image(&self, id: PartitionId, machine: &mut impl Machine) {
        let view = self.view();
        // A new topic's partitions are opened before any view has it.
        let limit = view.by_id(id.topic).map(|topic| topic.config.max_message_bytes);
        let limit = limit.unwrap_or_else(|_| TopicConfig::default().max_message_bytes);
        machine.set_image(view.image.clone(), limit);
    }

    async fn keep_time<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>) {
        while let Ok(deadline) = self.drive(coordinator, |machine| {
            machine.on_timeout();
            machine.next_deadline()
        }) {
            if coordinator.is_lost() {
                break;
            }
            let deadline = deadline.into_iter().chain(self.refuse_late_answers(coordinator)).min();
            coordinator.wakes_at.set(Some(deadline.unwrap_or(Duration::MAX)));
            let nudge = coordinator.nudged.until(|| coordinator.wakes_at.get().is_none());
            match deadline.map(|at| at.saturating_sub(self.env.now())) {
                None => nudge.await,
                Some(Duration::ZERO) => self.env.yield_now().await,
                Some(wait) => drop(timeout(&self.env, wait.min(LONGEST_SLEEP), nudge).await),
            }
        }
    }

    /// Their records may yet be committed. Gives the time at which to look again.
    fn refuse_late_answers<M: Hosted>(&self, coordinator: &Coordinator<M>) -> Option<Duration> {
        let (now, mut next) = (self.env.now(), None);
        coordinator.held.borrow_mut().retain(|(_, held)| match *held {
            Held::Answer(to, _, late_at) if late_at <= now => {
                self.reply(to, M::refusal(ErrorCode::CoordinatorNotAvailable));
                false
            }
            Held::Answer(.., late_at) => {
                next.get_or_insert(late_at);
                true
            }
            Held::Job(_) => true,
        });
        next
    }

    pub(super) fn coordinator<M: Hosted>(&self, id: PartitionId) -> Result<Rc<Coordinator<M>>, ErrorCode> {
        M::table(&self.coordinators).borrow().get(&id).cloned().ok_or_else(|| {
            match self.with_leader(id, None, |leader| Ok(leader.lacks_replicas())) {
                Ok(true) => ErrorCode::CoordinatorNotAvailable,
                _ => ErrorCode::NotCoordinator,
            }
        })
    }

    pub(super) fn coordinate<M: Hosted>(self: &Rc<Self>, id: PartitionId, request: &M::Request, to: ReplyTo) {
        let coordinator = self.coordinator::<M>(id);
        let served = coordinator.and_then(|found| self.drive(&found, |machine| machine.handle(request, to.into())));
        if let Err(code) = served {
            self.reply(to, M::refusal(code));
        }
    }

    /// For a marker that has just been appended to the coordinator's partition.
    pub(super) fn replay_marker<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, marker: &Marker) {
        let ends = self.with_partition(coordinator.id, |found| (found.log.committed_offset(), found.log.next_offset()));
        coordinator.uncommitted.set(ends.and_then(|(committed, end)| (committed < end).then_some(end)));
        if self.drive(coordinator, |machine| machine.replay_marker(marker)).is_err() {
            coordinator.missed.borrow_mut().entry(marker.producer_id).or_insert(*marker);
        }
    }

    pub(super) fn append_for<M: Hosted>(&self, coordinator: &Coordinator<M>, batch: Checked) -> Result<(), ErrorCode> {
        let admitted = self.write_to(coordinator.id, |leader| leader.admit(&self.env, batch));
        coordinator.uncommitted.set(Some(admitted.map_err(|_| ErrorCode::NotCoordinator)??.0));
        Ok(())
    }

    /// Makes one call to the machine, and carries out its effects.
    pub(super) fn drive<M: Hosted, T>(
        self: &Rc<Self>,
        coordinator: &Rc<Coordinator<M>>,
        call: impl FnOnce(&mut M) -> T,
    ) -> Result<T, ErrorCode> {
        let mut slot = coordinator.machine.borrow_mut();
        let machine = slot.as_mut().map_err(|code| *code)?;
        let (now, wall_ms) = (self.env.now(), self.env.wall_ms());
        machine.set_time(now, wall_ms);
        let result = call(machine);

        let effects = machine.effects();
        if effects.batches.drain(wall_ms).try_for_each(|batch| self.append_for(coordinator, batch)).is_err() {
            drop(slot);
            self.lose::<M>(coordinator.id);
            return Ok(result);
        }
        let late_at = now + self.config.groups.commit_timeout;
        let answers = effects.answers.drain(..).map(|(waiter, answer)| Held::Answer(waiter.into(), answer, late_at));
        for held in answers.chain(effects.jobs.drain(..).map(Held::Job)) {
            match coordinator.uncommitted.get() {
                Some(end) => coordinator.held.borrow_mut().push_back((end, held)),
                None => self.carry_out(coordinator, held),
            }
        }
        let deadlines = [machine.next_deadline(), coordinator.held.borrow().back().map(|_| late_at)];
        if deadlines.into_iter().flatten().any(|at| coordinator.wakes_at.get().is_some_and(|wakes| at < wakes)) {
            coordinator.nudge();
        }
        Ok(result)
    }

    fn carry_out<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, held: Held<M>) {
        match held {
            Held::Answer(to, answer, _) => self.reply(to, M::reply(answer)),
            Held::Job(job) => self.env.spawn(Rank::Data, M::run(self.clone(), coordinator.clone(), job)),
        }
    }

    fn release<M: Hosted>(self: &Rc<Self>, id: PartitionId, committed: Offset) {
        let coordinators = M::table(&self.coordinators).borrow();
        let Some(coordinator) = coordinators.get(&id) else { return };
        coordinator.uncommitted.set(coordinator.uncommitted.get().filter(|&end| end > committed));
        if coordinator.wakes_at.get().is_none() {
            coordinator.nudge();
        }
        let mut queue = coordinator.held.borrow_mut();
        while let Some((_, held)) = queue.pop_front_if(|(end, _)| *end <= committed) {
            self.carry_out(coordinator, held);
        }
    }
}
