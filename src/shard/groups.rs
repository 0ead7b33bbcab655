//! Runs the group coordinator of each partition of the offsets topic that this shard leads: loads it, feeds it
//! requests and time, appends its records, and holds each answer until all records before it are committed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tracing::{error, info};

use super::Shard;
use super::mailbox::ReplyTo;
use super::messages::Reply;
use crate::config::TopicConfig;
use crate::coordinator::group::{Answer, Census, Groups, Job, Request};
use crate::coordinator::load::{LoadError, load};
use crate::env::{Env, Rank, Signal, timeout};
use crate::types::{ErrorCode, Offset, PartitionId};

const FIRST_LOAD_RETRY: Duration = Duration::from_millis(100);
const LONGEST_LOAD_RETRY: Duration = Duration::from_secs(30);
/// Keeps a far deadline within what a timer can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

pub struct Coordinator {
    id: PartitionId,
    /// Without a machine, the error that requests get.
    machine: RefCell<Result<Groups, ErrorCode>>,
    /// The end of the last batch appended, unless it is committed.
    uncommitted: Cell<Option<Offset>>,
    /// In the order of the offsets that they wait for. Each has a ticket, which bounds them.
    held: RefCell<VecDeque<(Offset, ReplyTo, Answer)>>,
    /// When its task wakes by itself. `None` asks it to look again.
    wakes_at: Cell<Option<Duration>>,
    nudged: Signal,
}

impl Coordinator {
    fn nudge(&self) {
        self.wakes_at.set(None);
        self.nudged.notify();
    }

    fn is_lost(&self) -> bool {
        matches!(*self.machine.borrow(), Err(ErrorCode::NotCoordinator))
    }
}

impl<E: Env> Shard<E> {
    /// A coordinator runs while its partition is led here and can commit.
    pub(super) fn match_coordinator(self: &Rc<Self>, id: PartitionId) {
        if self.with_partition(id, |partition| partition.holds_groups) != Some(true) {
            return;
        }
        let can_commit = self.with_leader(id, None, |leader| Ok(leader.log.is_writable() && !leader.lacks_replicas()));
        if can_commit != Ok(true) {
            self.lose_coordinator(id);
        } else if !self.coordinators.borrow().contains_key(&id) {
            self.gain_coordinator(id);
        }
    }

    fn gain_coordinator(self: &Rc<Self>, id: PartitionId) {
        let coordinator = Rc::new(Coordinator {
            id,
            machine: RefCell::new(Err(ErrorCode::CoordinatorLoadInProgress)),
            uncommitted: Cell::default(),
            held: RefCell::default(),
            wakes_at: Cell::default(),
            nudged: Signal::default(),
        });
        self.coordinators.borrow_mut().insert(id, coordinator.clone());
        // A new topic serves its first request, instead of sending the client away to retry.
        if self.with_leader(id, None, |leader| Ok(leader.log.next_offset())) == Ok(Offset(0)) {
            self.install(&coordinator, self.new_machine());
        }
        let shard = self.clone();
        self.env.spawn(Rank::Data, async move {
            let mut retry = FIRST_LOAD_RETRY;
            while coordinator.machine.borrow().is_err() && !coordinator.is_lost() {
                shard.load_groups(&coordinator, retry).await;
                retry = LONGEST_LOAD_RETRY.min(2 * retry);
            }
            shard.keep_time(&coordinator).await;
        });
    }

    /// The machine is ahead of what was committed, so it is dropped whole. Whoever leads next loads the truth.
    pub(super) fn lose_coordinator(&self, id: PartitionId) {
        let Some(coordinator) = self.coordinators.borrow_mut().remove(&id) else { return };
        let mut waiting: Vec<_> = coordinator.held.take().into_iter().map(|(_, to, _)| to).collect();
        if let Ok(mut machine) = coordinator.machine.replace(Err(ErrorCode::NotCoordinator)) {
            machine.abandon();
            waiting.extend(machine.effects().answers.drain(..).map(|(waiter, _)| ReplyTo::from(waiter)));
        }
        waiting.into_iter().for_each(|to| self.reply(to, Reply::Group(Err(ErrorCode::NotCoordinator.into()))));
        coordinator.nudge();
    }

    fn drop_if_current(&self, coordinator: &Coordinator) {
        if !coordinator.is_lost() {
            self.lose_coordinator(coordinator.id);
        }
    }

    fn new_machine(&self) -> Groups {
        Groups::new(self.config.groups.clone(), self.env.random())
    }

    async fn load_groups(self: &Rc<Self>, coordinator: &Rc<Coordinator>, retry: Duration) {
        let (partition, began, mut machine) = (coordinator.id.index, self.env.now(), self.new_machine());
        let opened = self
            .with_leader(coordinator.id, None, |leader| Ok((leader.store.clone(), leader.log.clone(), leader.epoch)));
        let Some((store, log, epoch)) = opened.ok().filter(|_| !coordinator.is_lost()) else {
            return self.drop_if_current(coordinator);
        };
        // Sooner it would serve offsets that may yet be cut away, or drop those of topics that its view lacks.
        let is_shown = || self.view().image.partition(log.id).is_some_and(|shown| shown.leader_epoch >= epoch);
        let is_ready = || log.committed_offset() >= log.next_offset() && is_shown();
        coordinator.nudged.until(|| coordinator.is_lost() || is_ready()).await;
        if coordinator.is_lost() {
            return;
        }
        let loaded = async {
            let records = load(&self.env, &store, &log, log.next_offset(), &mut machine).await?;
            Ok::<_, LoadError>((records, self.resume(coordinator.id, &mut machine).await))
        };
        match loaded.await {
            _ if coordinator.is_lost() => {}
            Ok((records, Census { groups, offsets, .. })) => {
                self.install(coordinator, machine);
                let ms = (self.env.now() - began).as_millis();
                info!(partition, groups, offsets, records, ms, "loaded __consumer_offsets");
            }
            Err(cause) => {
                error!(partition, "groups are unavailable, since __consumer_offsets cannot be loaded: {cause}");
                *coordinator.machine.borrow_mut() = Err(ErrorCode::CoordinatorNotAvailable);
                drop(machine);
                self.env.sleep(retry).await;
            }
        }
    }

    async fn resume(&self, id: PartitionId, machine: &mut Groups) -> Census {
        let mut census = Census::default();
        self.set_image(id, machine);
        loop {
            machine.set_time(self.env.now(), self.env.wall_ms());
            if !machine.resume(&mut census) {
                return census;
            }
            self.env.yield_now().await;
        }
    }

    fn install(self: &Rc<Self>, coordinator: &Rc<Coordinator>, machine: Groups) {
        *coordinator.machine.borrow_mut() = Ok(machine);
        self.show_view(coordinator);
    }

    pub(super) fn show_view_to_coordinators(self: &Rc<Self>) {
        let coordinators: Vec<_> = self.coordinators.borrow().values().cloned().collect();
        coordinators.iter().for_each(|coordinator| self.show_view(coordinator));
    }

    fn show_view(self: &Rc<Self>, coordinator: &Rc<Coordinator>) {
        if self.drive(coordinator, |machine| self.set_image(coordinator.id, machine)).is_err() {
            coordinator.nudge();
        }
    }

    fn set_image(&self, id: PartitionId, machine: &mut Groups) {
        let view = self.view();
        // A new topic's partitions are opened before any view has it.
        let limit = view.by_id(id.topic).map(|topic| topic.config.max_message_bytes);
        let limit = limit.unwrap_or_else(|_| TopicConfig::default().max_message_bytes);
        machine.set_image(view.image.clone(), limit);
    }

    async fn keep_time(self: &Rc<Self>, coordinator: &Rc<Coordinator>) {
        while let Ok(deadline) = self.drive(coordinator, |machine| {
            machine.on_timeout();
            machine.next_deadline()
        }) {
            if coordinator.is_lost() {
                break;
            }
            coordinator.wakes_at.set(Some(deadline.unwrap_or(Duration::MAX)));
            let nudge = coordinator.nudged.until(|| coordinator.wakes_at.get().is_none());
            match deadline.map(|at| at.saturating_sub(self.env.now())) {
                None => nudge.await,
                Some(Duration::ZERO) => self.env.yield_now().await,
                Some(wait) => drop(timeout(&self.env, wait.min(LONGEST_SLEEP), nudge).await),
            }
        }
    }

    pub(super) fn serve_group(self: &Rc<Self>, id: PartitionId, request: &Request, to: ReplyTo) {
        let coordinator = self.coordinators.borrow().get(&id).cloned().ok_or_else(|| {
            match self.with_leader(id, None, |leader| Ok(leader.lacks_replicas())) {
                Ok(true) => ErrorCode::CoordinatorNotAvailable,
                _ => ErrorCode::NotCoordinator,
            }
        });
        let served = coordinator.and_then(|found| self.drive(&found, |machine| machine.handle(request, to.into())));
        if let Err(code) = served {
            self.reply(to, Reply::Group(Err(code.into())));
        }
    }

    /// Makes one call to the machine, and carries out its effects.
    fn drive<T>(
        self: &Rc<Self>,
        coordinator: &Rc<Coordinator>,
        call: impl FnOnce(&mut Groups) -> T,
    ) -> Result<T, ErrorCode> {
        let mut slot = coordinator.machine.borrow_mut();
        let machine = slot.as_mut().map_err(|code| *code)?;
        let wall_ms = self.env.wall_ms();
        machine.set_time(self.env.now(), wall_ms);
        let result = call(machine);

        let effects = machine.effects();
        let appended = effects.batches.drain(wall_ms).try_for_each(|batch| {
            let mut partitions = self.partitions.borrow_mut();
            let leading = partitions.owned.get_mut(&coordinator.id).filter(|_| !self.closing.get())?.leading()?;
            coordinator.uncommitted.set(Some(leading.leader.admit(&self.env, batch).ok()?.0));
            self.keep_time_for(leading);
            Some(())
        });
        if appended.is_none() {
            drop(slot);
            self.lose_coordinator(coordinator.id);
            return Ok(result);
        }
        for (waiter, answer) in effects.answers.drain(..) {
            match coordinator.uncommitted.get() {
                Some(end) => coordinator.held.borrow_mut().push_back((end, waiter.into(), answer)),
                None => self.reply(waiter.into(), Reply::Group(answer)),
            }
        }
        let jobs = std::mem::take(&mut effects.jobs);
        if machine.next_deadline().is_some_and(|at| coordinator.wakes_at.get().is_some_and(|wakes| at < wakes)) {
            coordinator.nudge();
        }
        drop(slot);
        jobs.into_iter().for_each(|job| self.start_job(coordinator.clone(), job));
        Ok(result)
    }

    fn start_job(self: &Rc<Self>, coordinator: Rc<Coordinator>, job: Job) {
        let shard = self.clone();
        self.env.spawn(Rank::Data, async move {
            let finished = shard.env.offload(|| job.run()).await;
            let _ = shard.drive(&coordinator, |machine| machine.finish(finished));
        });
    }

    pub(super) fn release_group_answers(&self, id: PartitionId, committed: Offset) {
        let coordinators = self.coordinators.borrow();
        let Some(coordinator) = coordinators.get(&id) else { return };
        coordinator.uncommitted.set(coordinator.uncommitted.get().filter(|&end| end > committed));
        if coordinator.wakes_at.get().is_none() {
            coordinator.nudge();
        }
        let mut held = coordinator.held.borrow_mut();
        while let Some((_, to, answer)) = held.pop_front_if(|(end, ..)| *end <= committed) {
            self.reply(to, Reply::Group(answer));
        }
    }
}
