//! Starts a coordinator when its partition is led here, loads it, shows it the cluster, and drops it with the lead.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tracing::error;

use super::{Coordinator, Held, Hosted};
use crate::config::TopicConfig;
use crate::coordinator::load::{LoadError, load};
use crate::coordinator::{Machine, Replicas};
use crate::env::{Backoff, Env, Priority, Signal, timeout};
use crate::shard::Shard;
use crate::storage::Log;
use crate::types::{ErrorCode, LeaderEpoch, Offset, PartitionId};

/// Nothing wakes a coordinator when its own disk has caught up with its log.
const SYNC_POLL: Duration = Duration::from_millis(100);
const LOAD_RETRY: Backoff = Backoff::from_millis(100, 30_000);

impl<E: Env> Shard<E> {
    pub(super) fn match_one<M: Hosted>(self: &Rc<Self>, id: PartitionId) {
        let able = self.with_leader(id, None, |leader| {
            let has_successor = leader.isr.as_ref().is_some_and(|isr| isr.members().next().is_some());
            let replicas = match leader.isr {
                _ if !leader.log.is_writable() => return Ok(None),
                _ if !leader.log.takes_batches() && has_successor => return Ok(None),
                // Its disk is full or slow, and no other replica could serve its clients.
                _ if !leader.log.takes_batches() => Replicas::TooFew,
                None => Replicas::One,
                Some(_) if leader.lacks_replicas() => Replicas::TooFew,
                Some(_) => Replicas::Enough,
            };
            Ok(Some((leader.epoch, leader.log.clone(), replicas)))
        });
        match (able, self.coordinator::<M>(id)) {
            (Ok(Some((.., replicas))), Ok(coordinator)) => self.set_replicas(&coordinator, replicas),
            (Ok(Some((epoch, log, replicas))), Err(_)) => self.gain::<M>(id, epoch, &log, replicas),
            _ => self.lose::<M>(id),
        }
    }

    fn set_replicas<M: Hosted>(self: &Rc<Self>, coordinator: &Rc<Coordinator<M>>, replicas: Replicas) {
        if coordinator.replicas.replace(replicas) != replicas {
            let _ = self.drive(coordinator, |machine| {
                if replicas == Replicas::TooFew {
                    machine.dismiss_waiters(ErrorCode::CoordinatorNotAvailable);
                }
            });
            coordinator.nudge();
        }
    }

    fn gain<M: Hosted>(self: &Rc<Self>, id: PartitionId, epoch: LeaderEpoch, log: &Log, replicas: Replicas) {
        let end = log.next_offset();
        let coordinator = Rc::new(Coordinator::<M> {
            id,
            machine: RefCell::new(Err(ErrorCode::CoordinatorLoadInProgress)),
            replicas: Cell::new(replicas),
            uncommitted: Cell::new(Some(end).filter(|&end| end > log.committed_offset())),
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
        self.env.spawn(Priority::Data, async move {
            let mut backoff = LOAD_RETRY;
            while coordinator.machine.borrow().is_err() && !coordinator.is_lost() {
                shard.load_machine(&coordinator, backoff.next_pause()).await;
            }
            shard.keep_time(&coordinator).await;
        });
    }

    /// The machine is ahead of what was committed, so it is dropped whole. Whoever leads next loads the truth.
    pub(super) fn lose<M: Hosted>(&self, id: PartitionId) {
        let Some(coordinator) = M::table(&self.coordinators).borrow_mut().remove(&id) else { return };
        let refuse = |to| self.reply(to, M::refusal(ErrorCode::NotCoordinator));
        for (_, held) in coordinator.held.take() {
            if let Held::Answer(to, ..) = held {
                refuse(to);
            }
        }
        if let Ok(mut machine) = coordinator.machine.replace(Err(ErrorCode::NotCoordinator)) {
            machine.dismiss_waiters(ErrorCode::NotCoordinator);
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
        // Sooner it would take topics that its view lacks for deleted.
        let is_shown = || self.view().image.partition(id).is_some_and(|shown| shown.leader_epoch >= epoch);
        // Without enough replicas the end may stay uncommitted, and groups still need their heartbeats answered.
        let has_end = || log.committed_offset() >= end || (coordinator.is_read_only() && log.durable_offset() >= end);
        while timeout(
            &self.env,
            SYNC_POLL,
            coordinator.nudged.until(|| coordinator.is_lost() || (has_end() && is_shown())),
        )
        .await
        .is_none()
        {}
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

    pub(super) fn show_view_to_all<M: Hosted>(self: &Rc<Self>) {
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
}
