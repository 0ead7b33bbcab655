//! Hosts the coordinator of each partition of an internal topic that this shard leads.

mod driver;
mod lifecycle;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::driver::Coordinate;
use super::Shard;
use super::mailbox::ReplyTo;
use crate::coordinator::group::Groups;
use crate::coordinator::memory::Budget;
use crate::coordinator::transaction::Transactions;
use crate::coordinator::{Machine, Replicas};
use crate::env::{Env, Signal};
use crate::protocol::marker::Marker;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

/// How a shard hosts one kind of machine.
pub trait Hosted: Machine<Request: Send, Answer: Send> + Sized {
    const TOPIC: &str;

    fn table(all: &Coordinators) -> &Table<Self>;

    fn create<E: Env>(shard: &Shard<E>, epoch: LeaderEpoch) -> Self;

    fn log_load(census: Self::Census, partition: i32, records: usize, ms: u128);

    fn refusal(code: ErrorCode) -> Self::Answer;

    fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Self::Job)
    -> impl Future<Output = ()>;
}

pub type Table<M> = RefCell<FxHashMap<PartitionId, Rc<Coordinator<M>>>>;

#[derive(Default)]
pub struct Coordinators {
    pub groups: Table<Groups>,
    pub transactions: Table<Transactions>,
    budget: OnceCell<Rc<Budget>>,
}

enum Held<M: Machine> {
    /// With the time at which it is refused instead.
    Answer(ReplyTo<M::Answer>, M::Answer, Duration),
    Job(M::Job),
}

pub struct Coordinator<M: Machine> {
    id: PartitionId,
    /// Without a machine, the error that requests get.
    machine: RefCell<Result<M, ErrorCode>>,
    replicas: Cell<Replicas>,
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

    fn is_read_only(&self) -> bool {
        self.replicas.get() == Replicas::TooFew
    }

    pub fn check_writable(&self) -> Result<(), ErrorCode> {
        self.machine.borrow().as_ref().map_err(|code| *code)?;
        if self.is_read_only() { Err(ErrorCode::CoordinatorNotAvailable) } else { Ok(()) }
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn coordinator_budget(&self) -> &Rc<Budget> {
        self.coordinators.budget.get_or_init(|| Budget::new(self.config.shard_memory() / 4))
    }

    /// A coordinator runs while its partition is led here, unless its disk has failed or it is about to hand over.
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
}
