//! Feeds a coordinator requests and time, appends its records, and holds each answer and job until all records before
//! it are committed.

use std::rc::Rc;
use std::time::Duration;

use super::{Coordinator, Held, Hosted};
use crate::env::{Env, Priority, timeout};
use crate::protocol::marker::Marker;
use crate::protocol::validate::Checked;
use crate::shard::Shard;
use crate::shard::mailbox::{Message, ReplyTo};
use crate::types::{ErrorCode, Offset, PartitionId};

/// Keeps a far deadline within what a timer can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

/// A request for the coordinator of a partition.
pub struct Coordinate<M: Hosted>(pub PartitionId, pub M::Request);

impl<M: Hosted> Message for Coordinate<M> {
    type Reply = M::Answer;

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        let coordinator = shard.coordinator::<M>(self.0);
        let served = coordinator.and_then(|found| shard.drive(&found, |machine| machine.handle(&self.1, to.into())));
        if let Err(code) = served {
            shard.reply(to, M::refusal(code));
        }
    }
}

impl<E: Env> Shard<E> {
    pub(in crate::shard) fn coordinator<M: Hosted>(&self, id: PartitionId) -> Result<Rc<Coordinator<M>>, ErrorCode> {
        M::table(&self.coordinators).borrow().get(&id).cloned().ok_or(ErrorCode::NotCoordinator)
    }

    /// For a marker that has just been appended to the coordinator's partition.
    pub(in crate::shard) fn replay_marker<M: Hosted>(
        self: &Rc<Self>,
        coordinator: &Rc<Coordinator<M>>,
        marker: &Marker,
    ) {
        let ends = self.with_partition(coordinator.id, |found| (found.log.committed_offset(), found.log.next_offset()));
        coordinator.uncommitted.set(ends.and_then(|(committed, end)| (committed < end).then_some(end)));
        if self.drive(coordinator, |machine| machine.replay_marker(marker)).is_err() {
            coordinator.missed.borrow_mut().entry(marker.producer_id).or_insert(*marker);
        }
    }

    pub(in crate::shard) fn append_for<M: Hosted>(
        &self,
        coordinator: &Coordinator<M>,
        batch: Checked,
    ) -> Result<(), ErrorCode> {
        let admitted = self.write_to(coordinator.id, |leader| leader.admit(&self.env, batch));
        coordinator.uncommitted.set(Some(admitted.map_err(|_| ErrorCode::NotCoordinator)??.0));
        Ok(())
    }

    /// Makes one call to the machine, and carries out its effects.
    pub(in crate::shard) fn drive<M: Hosted, T>(
        self: &Rc<Self>,
        coordinator: &Rc<Coordinator<M>>,
        call: impl FnOnce(&mut M) -> T,
    ) -> Result<T, ErrorCode> {
        let mut slot = coordinator.machine.borrow_mut();
        let machine = slot.as_mut().map_err(|code| *code)?;
        let (now, wall_ms) = (self.env.now(), self.env.wall_ms());
        machine.set_time(now, wall_ms);
        machine.set_replicas(coordinator.replicas.get());
        let result = call(machine);

        let effects = machine.effects();
        effects.prompt_answers.drain(..).for_each(|(waiter, answer)| self.reply(waiter.into(), answer));
        if effects.batches.drain(wall_ms).try_for_each(|batch| self.append_for(coordinator, batch)).is_err() {
            drop(slot);
            self.lose::<M>(coordinator.id);
            return Ok(result);
        }
        let late_at = now + self.config.groups.commit_timeout;
        let answers = effects.answers.drain(..).map(|(waiter, answer)| Held::Answer(waiter.into(), answer, late_at));
        for held in answers.chain(effects.jobs.drain(..).map(Held::Job)) {
            match (coordinator.uncommitted.get(), held) {
                // Its client's heartbeats would wait behind it, on the same connection.
                (Some(_), Held::Answer(to, ..)) if coordinator.is_read_only() => {
                    self.reply(to, M::refusal(ErrorCode::CoordinatorNotAvailable));
                }
                (Some(end), held) => coordinator.held.borrow_mut().push_back((end, held)),
                (None, held) => self.carry_out(coordinator, held),
            }
        }
        machine.uncommitted().on_appended(coordinator.uncommitted.get());
        let deadlines = [machine.next_deadline(), coordinator.held.borrow().back().map(|_| late_at)];
        if deadlines.into_iter().flatten().any(|at| coordinator.wakes_at.get().is_some_and(|wakes| at < wakes)) {
            coordinator.nudge();
        }
        Ok(result)
    }

    fn carry_out<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, held: Held<M>) {
        match held {
            Held::Answer(to, answer, _) => self.reply(to, answer),
            Held::Job(job) => self.env.spawn(Priority::Data, M::run(self.clone(), coordinator.clone(), job)),
        }
    }

    pub(super) fn release<M: Hosted>(self: &Rc<Self>, id: PartitionId, committed: Offset) {
        let coordinators = M::table(&self.coordinators).borrow();
        let Some(coordinator) = coordinators.get(&id) else { return };
        coordinator.uncommitted.set(coordinator.uncommitted.get().filter(|&end| end > committed));
        if let Ok(machine) = &mut *coordinator.machine.borrow_mut() {
            machine.uncommitted().on_committed(committed);
        }
        if coordinator.wakes_at.get().is_none() {
            coordinator.nudge();
        }
        let mut queue = coordinator.held.borrow_mut();
        while let Some((_, held)) = queue.pop_front_if(|(end, _)| *end <= committed) {
            self.carry_out(coordinator, held);
        }
    }

    pub(super) async fn keep_time<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>) {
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
            Held::Answer(to, _, late_at) if late_at <= now || coordinator.is_read_only() => {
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
}
