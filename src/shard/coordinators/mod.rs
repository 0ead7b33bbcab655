//! Runs a coordinator for each partition of an internal topic that this shard leads.
//!
//! A kind of coordinator is a [`Machine`] that implements [`Hosted`], and a line in [`Coordinators::review`].

mod driver;
mod groups;
mod partition;
mod transactions;

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::driver::Coordinator;
pub use self::groups::CommitInTransaction;
use super::Shard;
use super::mailbox::{Message, ReplyTo};
use crate::coordinator::group::Groups;
use crate::coordinator::memory::Budget;
use crate::coordinator::transaction::Transactions;
use crate::coordinator::{Machine, Replicas};
use crate::env::Env;
use crate::protocol::marker::Marker;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

/// How a shard hosts one kind of machine.
pub trait Hosted: Machine<Request: Send, Answer: Send> + Sized {
    const TOPIC: &str;

    fn create<E: Env>(shard: &Shard<E>, budget: &Rc<Budget>, epoch: LeaderEpoch) -> Self;

    fn log_load(progress: Self::LoadProgress, partition: i32, records: usize, ms: u128);

    fn refusal(code: ErrorCode) -> Self::Answer;

    fn run<E: Env>(shard: Rc<Shard<E>>, coordinator: Rc<Coordinator<Self>>, job: Self::Job)
    -> impl Future<Output = ()>;
}

/// A request for the coordinator of a partition.
pub struct Coordinate<M: Hosted>(pub PartitionId, pub M::Request);

impl<M: Hosted> Message for Coordinate<M> {
    type Reply = M::Answer;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let coordinator = shard.coordinators.get::<M>(self.0);
        if let Err(code) = coordinator.and_then(|it| it.drive(shard, |machine| machine.handle(&self.1, to.into()))) {
            shard.reply(to, M::refusal(code));
        }
    }
}

/// What every coordinator is told, whatever its machine.
trait AnyCoordinator<E: Env>: Any {
    fn set_replicas(self: Rc<Self>, shard: &Rc<Shard<E>>, replicas: Replicas);

    fn show_view(self: Rc<Self>, shard: &Rc<Shard<E>>);

    fn on_committed(self: Rc<Self>, shard: &Rc<Shard<E>>, committed: Offset);

    fn on_marker(self: Rc<Self>, shard: &Rc<Shard<E>>, marker: &Marker);

    fn stop(&self, shard: &Shard<E>);
}

pub struct Coordinators<E: Env> {
    running: RefCell<FxHashMap<PartitionId, Rc<dyn AnyCoordinator<E>>>>,
    budget: Rc<Budget>,
}

impl<E: Env> Coordinators<E> {
    pub fn new(shard_memory: usize) -> Self {
        Self { running: RefCell::default(), budget: Budget::new(shard_memory / 4) }
    }

    pub fn memory_used(&self) -> usize {
        self.budget.used()
    }

    /// A coordinator runs while its partition is led here, unless its disk has failed or it is about to hand over.
    pub fn review(&self, shard: &Rc<Shard<E>>, id: PartitionId) {
        let start = match shard.partitions.with(id, |partition| partition.internal_topic()).flatten() {
            Some(Groups::TOPIC) => Self::start::<Groups>,
            Some(Transactions::TOPIC) => Self::start::<Transactions>,
            _ => return,
        };
        match (partition::lead(shard, id), self.any(id)) {
            (Some(lead), Some(coordinator)) => coordinator.set_replicas(shard, lead.replicas),
            (Some(lead), None) => start(self, shard, lead),
            (None, _) => self.stop(shard, id),
        }
    }

    fn start<M: Hosted>(&self, shard: &Rc<Shard<E>>, lead: partition::Lead<E>) {
        let coordinator = Coordinator::<M>::new(&lead, &self.budget);
        self.running.borrow_mut().insert(lead.log.id, coordinator.clone());
        coordinator.start(shard, &lead);
    }

    pub fn stop(&self, shard: &Shard<E>, id: PartitionId) {
        let removed = self.running.borrow_mut().remove(&id);
        removed.inspect(|coordinator| coordinator.stop(shard));
    }

    pub fn show_view(&self, shard: &Rc<Shard<E>>) {
        let all: Vec<_> = self.running.borrow().values().cloned().collect();
        all.into_iter().for_each(|coordinator| coordinator.show_view(shard));
    }

    /// Does not look at the partition, so its caller may have that borrowed.
    pub fn on_committed(&self, shard: &Rc<Shard<E>>, id: PartitionId, committed: Offset) {
        if let Some(coordinator) = self.any(id) {
            coordinator.on_committed(shard, committed);
        }
    }

    /// For every marker that has just been appended.
    pub fn on_marker(&self, shard: &Rc<Shard<E>>, id: PartitionId, marker: &Marker) {
        if let Some(coordinator) = self.any(id) {
            coordinator.on_marker(shard, marker);
        }
    }

    fn any(&self, id: PartitionId) -> Option<Rc<dyn AnyCoordinator<E>>> {
        self.running.borrow().get(&id).cloned()
    }

    fn get<M: Hosted>(&self, id: PartitionId) -> Result<Rc<Coordinator<M>>, ErrorCode> {
        self.any(id).and_then(|found| (found as Rc<dyn Any>).downcast().ok()).ok_or(ErrorCode::NotCoordinator)
    }
}
