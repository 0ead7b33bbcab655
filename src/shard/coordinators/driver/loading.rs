//! Builds a coordinator's machine from its partition.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tracing::error;

use super::{Coordinator, State};
use crate::coordinator::load::{LoadError, load};
use crate::env::{Backoff, Env, timeout};
use crate::shard::Shard;
use crate::shard::coordinators::partition::{self, Lead};
use crate::shard::coordinators::{AnyCoordinator, Hosted};

/// Nothing wakes a coordinator when its own disk has caught up with its log.
const SYNC_POLL: Duration = Duration::from_millis(100);
const LOAD_RETRY: Backoff = Backoff::from_millis(100, 30_000);

impl<M: Hosted> Coordinator<M> {
    /// Returns once the coordinator runs or is stopped.
    pub(super) async fn load<E: Env>(self: &Rc<Self>, shard: &Rc<Shard<E>>) {
        let mut backoff = LOAD_RETRY;
        loop {
            match &mut *self.state.borrow_mut() {
                State::Loading { missed, .. } => missed.clear(),
                State::Running(_) | State::Stopped => return,
            }
            let Some(lead) = partition::lead(shard, self.id) else { return shard.coordinators.stop(shard, self.id) };
            if let Err(cause) = self.try_load(shard, lead).await
                && !self.is_stopped()
            {
                let (partition, topic) = (self.id.index, M::TOPIC);
                error!(partition, "a coordinator is unavailable, since {topic} cannot be loaded: {cause}");
                self.state.replace(State::Loading { has_failed: true, missed: BTreeMap::new() });
                shard.env.sleep(backoff.next_pause()).await;
            }
        }
    }

    async fn try_load<E: Env>(self: &Rc<Self>, shard: &Rc<Shard<E>>, lead: Lead<E>) -> Result<(), LoadError> {
        let (env, Lead { epoch, store, log, .. }) = (&shard.env, lead);
        let (began, end, mut machine) = (env.now(), log.next_offset(), M::create(shard, &self.budget, epoch));
        // Sooner it would take topics that its view lacks for deleted.
        let is_shown = || shard.view().image.partition(self.id).is_some_and(|shown| shown.leader_epoch >= epoch);
        // Without enough replicas the end may stay uncommitted, and groups still need their heartbeats answered.
        let has_end = || log.committed_offset() >= end || (self.is_read_only() && log.durable_offset() >= end);
        let is_ready = || self.is_stopped() || (has_end() && is_shown());
        while timeout(env, SYNC_POLL, self.woken.until(is_ready)).await.is_none() {}
        if self.is_stopped() {
            return Ok(());
        }
        let records = load(env, &store, &log, end, &mut machine).await?;
        let mut progress = M::LoadProgress::default();
        self.set_image(shard, &mut machine);
        loop {
            machine.set_time(env.now(), env.wall_ms());
            if !machine.resume(&mut progress) {
                break;
            }
            env.yield_now().await;
        }
        if !self.is_stopped() {
            self.install(shard, machine);
            M::log_load(progress, self.id.index, records, (env.now() - began).as_millis());
        }
        Ok(())
    }

    pub(super) fn install<E: Env>(self: &Rc<Self>, shard: &Rc<Shard<E>>, mut machine: M) {
        if let State::Loading { missed, .. } = &*self.state.borrow() {
            missed.values().for_each(|marker| machine.replay_marker(marker));
        }
        self.state.replace(State::Running(machine));
        self.clone().show_view(shard);
    }
}
