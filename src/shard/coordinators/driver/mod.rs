//! Feeds one machine requests and time, appends its records, and holds each answer and job until all records before
//! it are committed.

mod loading;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use super::partition::{self, Lead};
use super::{AnyCoordinator, Hosted};
use crate::config::TopicConfig;
use crate::coordinator::memory::Budget;
use crate::coordinator::{Machine, Replicas};
use crate::env::{Env, Priority, Signal, timeout};
use crate::protocol::marker::Marker;
use crate::protocol::validate::Checked;
use crate::shard::Shard;
use crate::shard::mailbox::ReplyTo;
use crate::types::{ErrorCode, Offset, PartitionId};

/// Keeps a far deadline within what a timer can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

enum State<M> {
    Loading {
        has_failed: bool,
        /// Markers beyond what is being loaded. No record comes between them, so only a producer's first one matters.
        missed: BTreeMap<i64, Marker>,
    },
    Running(M),
    Stopped,
}

impl<M> State<M> {
    /// Without a machine, the error that requests get.
    fn machine(&mut self) -> Result<&mut M, ErrorCode> {
        match self {
            Self::Loading { has_failed: false, .. } => Err(ErrorCode::CoordinatorLoadInProgress),
            Self::Loading { has_failed: true, .. } => Err(ErrorCode::CoordinatorNotAvailable),
            Self::Running(machine) => Ok(machine),
            Self::Stopped => Err(ErrorCode::NotCoordinator),
        }
    }
}

enum Held<M: Machine> {
    /// With the time at which it is refused instead.
    Answer(ReplyTo<M::Answer>, M::Answer, Duration),
    Job(M::Job),
}

pub struct Coordinator<M: Machine> {
    id: PartitionId,
    budget: Rc<Budget>,
    state: RefCell<State<M>>,
    replicas: Cell<Replicas>,
    /// The end of the last batch appended, unless it is committed.
    uncommitted: Cell<Option<Offset>>,
    /// In the order of the offsets that they wait for. Tickets bound the answers, and the machine its jobs.
    held: RefCell<VecDeque<(Offset, Held<M>)>>,
    /// When its task wakes by itself. `None` asks it to look again.
    wakes_at: Cell<Option<Duration>>,
    woken: Signal,
}

impl<M: Hosted> Coordinator<M> {
    pub(super) fn new<E: Env>(Lead { log, replicas, .. }: &Lead<E>, budget: &Rc<Budget>) -> Rc<Self> {
        Rc::new(Self {
            id: log.id,
            budget: budget.clone(),
            state: RefCell::new(State::Loading { has_failed: false, missed: BTreeMap::new() }),
            replicas: Cell::new(*replicas),
            uncommitted: Cell::new(Some(log.next_offset()).filter(|&end| end > log.committed_offset())),
            held: RefCell::default(),
            wakes_at: Cell::default(),
            woken: Signal::default(),
        })
    }

    pub(super) fn start<E: Env>(self: Rc<Self>, shard: &Rc<Shard<E>>, lead: &Lead<E>) {
        // A new topic serves its first request, instead of sending the client away to retry.
        if lead.log.next_offset() == Offset(0) {
            self.install(shard, M::create(shard, &self.budget, lead.epoch));
        }
        let owner = shard.clone();
        shard.env.spawn(Priority::Data, async move {
            self.load(&owner).await;
            self.keep_time(&owner).await;
        });
    }

    pub fn is_stopped(&self) -> bool {
        matches!(*self.state.borrow(), State::Stopped)
    }

    pub fn check_writable(&self) -> Result<(), ErrorCode> {
        self.state.borrow_mut().machine()?;
        if self.is_read_only() { Err(ErrorCode::CoordinatorNotAvailable) } else { Ok(()) }
    }

    pub fn append<E: Env>(&self, shard: &Rc<Shard<E>>, batch: Checked) -> Result<(), ErrorCode> {
        self.uncommitted.set(Some(partition::append(shard, self.id, batch)?));
        Ok(())
    }

    /// Makes one call to the machine, and carries out its effects.
    pub fn drive<E: Env, T>(
        self: &Rc<Self>,
        shard: &Rc<Shard<E>>,
        call: impl FnOnce(&mut M) -> T,
    ) -> Result<T, ErrorCode> {
        let mut state = self.state.borrow_mut();
        let machine = state.machine()?;
        let (now, wall_ms) = (shard.env.now(), shard.env.wall_ms());
        machine.set_time(now, wall_ms);
        machine.set_replicas(self.replicas.get());
        let result = call(machine);

        let effects = machine.effects();
        effects.prompt_answers.drain(..).for_each(|(waiter, answer)| shard.reply(waiter.into(), answer));
        if effects.batches.drain(wall_ms).try_for_each(|batch| self.append(shard, batch)).is_err() {
            drop(state);
            shard.coordinators.stop(shard, self.id);
            return Ok(result);
        }
        let late_at = now + shard.config.groups.commit_timeout;
        let answers = effects.answers.drain(..).map(|(waiter, answer)| Held::Answer(waiter.into(), answer, late_at));
        for held in answers.chain(effects.jobs.drain(..).map(Held::Job)) {
            match (self.uncommitted.get(), held) {
                // Its client's heartbeats would wait behind it, on the same connection.
                (Some(_), Held::Answer(to, ..)) if self.is_read_only() => {
                    shard.reply(to, M::refusal(ErrorCode::CoordinatorNotAvailable));
                }
                (Some(end), held) => self.held.borrow_mut().push_back((end, held)),
                (None, held) => self.carry_out(shard, held),
            }
        }
        machine.uncommitted().on_appended(self.uncommitted.get());
        let deadlines = [machine.next_deadline(), self.held.borrow().back().map(|_| late_at)];
        if deadlines.into_iter().flatten().any(|at| self.wakes_at.get().is_some_and(|wakes| at < wakes)) {
            self.wake();
        }
        Ok(result)
    }

    fn carry_out<E: Env>(self: &Rc<Self>, shard: &Rc<Shard<E>>, held: Held<M>) {
        match held {
            Held::Answer(to, answer, _) => shard.reply(to, answer),
            Held::Job(job) => shard.env.spawn(Priority::Data, M::run(shard.clone(), self.clone(), job)),
        }
    }

    async fn keep_time<E: Env>(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        let env = &shard.env;
        while let Ok(deadline) = self.drive(shard, |machine| {
            machine.on_timeout();
            machine.next_deadline()
        }) && !self.is_stopped()
        {
            let deadline = deadline.into_iter().chain(self.refuse_late_answers(shard)).min();
            self.wakes_at.set(Some(deadline.unwrap_or(Duration::MAX)));
            let woken = self.woken.until(|| self.wakes_at.get().is_none());
            match deadline.map(|at| at.saturating_sub(env.now())) {
                None => woken.await,
                Some(Duration::ZERO) => env.yield_now().await,
                Some(wait) => drop(timeout(env, wait.min(LONGEST_SLEEP), woken).await),
            }
        }
    }

    /// Their records may yet be committed. Gives the time at which to look again.
    fn refuse_late_answers<E: Env>(&self, shard: &Shard<E>) -> Option<Duration> {
        let (now, mut next) = (shard.env.now(), None);
        self.held.borrow_mut().retain(|(_, held)| match *held {
            Held::Answer(to, _, late_at) if late_at <= now || self.is_read_only() => {
                shard.reply(to, M::refusal(ErrorCode::CoordinatorNotAvailable));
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

    fn set_image<E: Env>(&self, shard: &Shard<E>, machine: &mut M) {
        let view = shard.view();
        // A new topic's partitions are opened before any view has it.
        let limit = view.by_id(self.id.topic).map(|topic| topic.config.max_message_bytes);
        machine.set_image(view.image.clone(), limit.unwrap_or_else(|_| TopicConfig::default().max_message_bytes));
    }

    fn is_read_only(&self) -> bool {
        self.replicas.get() == Replicas::TooFew
    }

    fn wake(&self) {
        self.wakes_at.set(None);
        self.woken.notify();
    }
}

impl<E: Env, M: Hosted> AnyCoordinator<E> for Coordinator<M> {
    fn set_replicas(self: Rc<Self>, shard: &Rc<Shard<E>>, replicas: Replicas) {
        if self.replicas.replace(replicas) != replicas {
            let _ = self.drive(shard, |machine| {
                if replicas == Replicas::TooFew {
                    machine.dismiss_waiters(ErrorCode::CoordinatorNotAvailable);
                }
            });
            self.wake();
        }
    }

    fn show_view(self: Rc<Self>, shard: &Rc<Shard<E>>) {
        if self.drive(shard, |machine| self.set_image(shard, machine)).is_err() {
            self.wake();
        }
    }

    fn on_committed(self: Rc<Self>, shard: &Rc<Shard<E>>, committed: Offset) {
        self.uncommitted.set(self.uncommitted.get().filter(|&end| end > committed));
        if let State::Running(machine) = &mut *self.state.borrow_mut() {
            machine.uncommitted().on_committed(committed);
        }
        if self.wakes_at.get().is_none() {
            self.wake();
        }
        let mut queue = self.held.borrow_mut();
        while let Some((_, held)) = queue.pop_front_if(|(end, _)| *end <= committed) {
            self.carry_out(shard, held);
        }
    }

    fn on_marker(self: Rc<Self>, shard: &Rc<Shard<E>>, marker: &Marker) {
        self.uncommitted.set(partition::uncommitted_end(shard, self.id));
        if let State::Loading { missed, .. } = &mut *self.state.borrow_mut() {
            missed.entry(marker.producer_id).or_insert(*marker);
        }
        let _ = self.drive(shard, |machine| machine.replay_marker(marker));
    }

    /// The machine is ahead of what was committed, so it is dropped whole. Whoever leads next loads the truth.
    fn stop(&self, shard: &Shard<E>) {
        let refuse = |to| shard.reply(to, M::refusal(ErrorCode::NotCoordinator));
        for (_, held) in self.held.take() {
            if let Held::Answer(to, ..) = held {
                refuse(to);
            }
        }
        if let State::Running(mut machine) = self.state.replace(State::Stopped) {
            machine.dismiss_waiters(ErrorCode::NotCoordinator);
            machine.effects().answers.drain(..).for_each(|(waiter, _)| refuse(waiter.into()));
        }
        self.wake();
    }
}
