//! A running broker's life in the cluster: it keeps its shards up to date, gets itself unfenced, and leaves.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::{FutureExt, future};
use tracing::{info, warn};

use super::metadata_cache::MetadataUpdate;
use super::{Node, RETRY_PAUSE};
use crate::controller::{BrokerRun, Command, FenceCause};
use crate::env::{Env, Priority, timeout};
use crate::metadata::BrokerState;
use crate::shard::Shard;
use crate::types::{Level, PartitionId};

/// A stop waits this long for a controller that is there, and so may be moving a great many leaders.
const HAND_OVER_TIME: Duration = Duration::from_secs(15);
const LEAVE_TIME: Duration = Duration::from_secs(2);
/// A stop waits this long for a controller that is away. The last nodes of a cluster will not see one again.
const ELECTION_TIME: Duration = Duration::from_secs(2);

impl<E: Env> Node<E> {
    /// Call it once all shards have started.
    pub fn attach(self: &Rc<Self>, first: Rc<Shard<E>>) {
        let broker = self.registration.get().expect("shards start from the seeds of a join");
        assert!(self.first_shard.set(first.clone()).is_ok(), "a node is attached once");
        self.env.spawn(Priority::Control, self.clone().publish_metadata(first.clone()));
        self.env.spawn(Priority::Control, self.clone().forward_commands(first.clone()));
        self.env.spawn(Priority::Control, self.clone().keep_cordon_known(first.clone(), broker));
        self.env.spawn(Priority::Control, self.clone().stay_unfenced(first, broker));
        self.changed.notify();
    }

    /// Has other brokers take over what this one leads, while it still serves.
    pub async fn hand_over(&self) {
        self.is_stopping.set(true);
        let Some(broker) = self.registration.get().filter(|_| self.config.cluster.controlled_shutdown) else { return };
        let image = self.metadata.borrow().image().clone();
        if image.brokers.keys().all(|&node| node == broker.node || image.active_epoch(node).is_none()) {
            return;
        }
        if self.command_within(Command::Retire(broker), HAND_OVER_TIME).await {
            info!("handed its partitions over to the other brokers");
        } else {
            warn!("stopping without handing partitions over, since no controller answers");
        }
    }

    /// Call it once the stores have closed.
    pub async fn leave(&self) {
        self.is_stopping.set(true);
        if let Some(broker) = self.registration.get() {
            let last_generation = async {
                if let Some(Some(command)) = timeout(&self.env, LEAVE_TIME, self.write_generation(true)).await {
                    self.command_within(command, LEAVE_TIME).await;
                }
            };
            let fence = self.command_within(Command::Fence { broker, cause: FenceCause::Stopped }, LEAVE_TIME);
            future::zip(last_generation, fence).await;
        }
        if let Some(quorum) = self.quorum() {
            quorum.resign().await;
        }
    }

    /// Says whether the command was carried out.
    async fn command_within(&self, command: Command, limit: Duration) -> bool {
        let attempts = async { self.command_until_answered(command).await.is_ok() };
        let no_controller = async {
            while self.commands.borrow().away_since().is_none_or(|since| self.env.now() < since + ELECTION_TIME) {
                self.env.sleep(RETRY_PAUSE).await;
            }
            false
        };
        timeout(&self.env, limit, attempts.or(no_controller)).await.unwrap_or(false)
    }

    async fn publish_metadata(self: Rc<Self>, first: Rc<Shard<E>>) {
        loop {
            let MetadataUpdate { image, index, records } =
                self.wait_for(|| self.metadata.borrow_mut().take_update()).await;
            first.publish(image, records.as_deref()).await;
            self.metadata.borrow_mut().note_published(index);
            self.commands.borrow_mut().on_published(index);
            if state_on(&first) != BrokerState::Fenced {
                self.lost.take();
                self.is_ready.set(true);
            }
            self.changed.notify();
        }
    }

    async fn forward_commands(self: Rc<Self>, first: Rc<Shard<E>>) {
        loop {
            let (command, answer) = first.next_command().await;
            self.commands.borrow_mut().add(command, Box::new(answer), self.env.now());
            self.changed.notify();
        }
    }

    /// Tells the controller whether all of this broker's log directories are cordoned.
    async fn keep_cordon_known(self: Rc<Self>, first: Rc<Shard<E>>, broker: BrokerRun) {
        loop {
            let is_cordoned = self.wait_for(|| unreported_cordon(&first)).await;
            if self.command(Command::Cordon { broker, is_cordoned }).await.is_err() {
                self.env.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// It asks only once its shards show the fence, so they have stepped down before it can be elected again.
    async fn stay_unfenced(self: Rc<Self>, first: Rc<Shard<E>>, broker: BrokerRun) {
        loop {
            // An active broker would be given partitions, so its cordon must be known first.
            self.changed.until(|| state_on(&first) == BrokerState::Fenced && unreported_cordon(&first).is_none()).await;
            let lost = self.losses(&first).await;
            if self.is_stopping.get() {
                return;
            }
            match self.command(Command::Unfence { broker, lost }).await {
                Ok(_) => drop(self.lost.take()),
                Err(_) => self.env.sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The controller takes a replica that this list leaves out for restored, so one that has been lost since
    /// recovery must be in it too.
    async fn losses(&self, first: &Rc<Shard<E>>) -> Option<Vec<PartitionId>> {
        let mut lost = self.lost.borrow().clone()?;
        let image = first.view().image.clone();
        let was_ours =
            |&id: &PartitionId| image.partition(id).is_some_and(|p| p.last_known == Some(self.config.node_id));
        let uncertain: Vec<_> = image.leaderless().filter(was_ours).collect();
        let ends = first.log_ends(uncertain.clone()).await;
        lost.extend(uncertain.into_iter().zip(ends).filter_map(|(id, end)| end.is_none().then_some(id)));
        lost.sort_unstable();
        lost.dedup();
        Some(lost)
    }
}

fn state_on<E: Env>(shard: &Shard<E>) -> BrokerState {
    shard.view().image.brokers.get(&shard.config.node_id).map_or(BrokerState::Fenced, |broker| broker.state)
}

/// What the controller has yet to learn.
fn unreported_cordon<E: Env>(shard: &Shard<E>) -> Option<bool> {
    let view = shard.view();
    let is_cordoned = view.config.is_wholly_cordoned();
    let is_news = is_cordoned != view.image.cordoned.contains(&view.config.node_id);
    (is_news && view.image.level >= Level::Four).then_some(is_cordoned)
}
