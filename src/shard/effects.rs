//! Gives a partition an event, and routes each of its effects to the part of the shard that carries it out.

use std::rc::Rc;

use super::Shard;
use super::produce::{AppendReply, Deferred};
use super::replication::{repair, truncation};
use crate::env::Env;
use crate::replica::{Context, DiskEffect, Effect, Partition, Recovery, Streams};
use crate::storage::Event;
use crate::types::PartitionId;

impl<E: Env> Shard<E> {
    /// The partition is `None` if it is not here.
    #[inline]
    pub(super) fn dispatch<R>(
        self: &Rc<Self>,
        id: PartitionId,
        event: impl FnOnce(Option<&mut Partition<E>>, &mut Context<'_, E>) -> R,
    ) -> R {
        // An effect may lead to another event, as when a coordinator appends. That one gets a buffer of its own.
        let mut effects = self.effects.take();
        let result = self.partitions.handle(id, &mut effects, event);
        if !effects.is_empty() {
            self.carry_out(id, &mut effects);
        }
        self.effects.set(effects);
        result
    }

    /// Gives `None` if the partition is not here.
    pub(super) fn update<R>(
        self: &Rc<Self>,
        id: PartitionId,
        event: impl FnOnce(&mut Partition<E>, &mut Context<'_, E>) -> R,
    ) -> Option<R> {
        self.dispatch(id, |partition, cx| Some(event(partition?, cx)))
    }

    /// Gives `None` if the partition is not led here.
    pub(super) fn update_streams<R>(
        self: &Rc<Self>,
        id: PartitionId,
        event: impl FnOnce(&mut Streams<'_, E>, &mut Context<'_, E>) -> R,
    ) -> Option<R> {
        self.dispatch(id, |partition, cx| Some(event(&mut partition?.streams()?, cx)))
    }

    fn carry_out(self: &Rc<Self>, id: PartitionId, effects: &mut Vec<Effect>) {
        for effect in effects.drain(..) {
            match effect {
                Effect::Answer(to, result) => self.reply(to.into(), AppendReply::Done(result)),
                Effect::Refuse(to, append, code) => self.reply(to.into(), self.produces.refuse(*append, code)),
                Effect::Defer(to, batch) => self.reply(to.into(), AppendReply::from(Deferred::Uncommitted(id, batch))),
                Effect::Verify(guard) => self.produces.verify(self, id, guard),
                Effect::StartTimer => self.replication.timer.start(id),
                Effect::WakeFetches => self.subscriptions.on_change(self.id, id),
                Effect::Stream(stream, effect) => self.replication.followers.carry_out(self, stream, effect),
                Effect::Follower(leader, effect) => self.replication.leaders.carry_out(self, leader, id, effect),
                Effect::Controller(request) => self.replication.controller.queue(self.config.node_id, id, request),
                Effect::Disk(DiskEffect::Truncate(how, set_aside)) => truncation::start(self, id, how, set_aside),
                Effect::Disk(DiskEffect::StoreStart) => truncation::store_start(self, id),
                Effect::Disk(DiskEffect::Repair) => repair::start(self, id),
                Effect::MarkerAppended(marker) => self.coordinators.on_marker(self, id, &marker),
                Effect::Committed(offset) => self.coordinators.on_committed(self, id, offset),
                Effect::RoleEnded => self.coordinators.stop(self, id),
                Effect::RoleReviewed => self.coordinators.review(self, id),
            }
        }
    }

    pub(super) fn on_log_event(self: &Rc<Self>, event: Event) {
        self.dirs.note_progress();
        self.update(event.partition(), Partition::advance);
        if let Event::Availability(id) = event {
            self.update(id, Partition::review_role);
        }
    }

    pub(super) fn end_recovery(self: &Rc<Self>, id: PartitionId, recovery: Recovery) {
        self.update(id, |partition, cx| partition.on_recovery(recovery, cx));
        // It may now lead, later than the metadata said.
        self.replication.followers.retry_subscriptions_to(self, id);
    }
}
