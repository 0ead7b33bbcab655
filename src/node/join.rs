//! From directories on disk to a broker that is registered, with its logs recovered.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use tracing::warn;

use super::{Node, NodeError};
use crate::controller::{BrokerRun, Command, Outcome};
use crate::env::{Env, Rank, timeout};
use crate::metadata::{Broker, BrokerState, Endpoint, Partition};
use crate::shard::{Change, Seed, View, inbox};
use crate::storage::Tuning;
use crate::storage::recovery;
use crate::types::{ErrorCode, ShardId};

const DUPLICATE_PAUSE: Duration = Duration::from_millis(250);

impl<E: Env> Node<E> {
    /// Gives one seed for each shard. The broker stays fenced until `attach`.
    pub async fn join(self: &Rc<Self>, endpoints: Vec<Endpoint>, tuning: &Tuning) -> Result<Vec<Seed>, NodeError> {
        self.env.spawn(Rank::Control, self.clone().keep_session());
        self.env.spawn(Rank::Control, self.clone().expire_commands());
        let registration = self.register(endpoints).or(async { Err(self.failed().await) });
        let broker = timeout(&self.env, self.config.cluster.registration_timeout, registration).await;
        let broker = broker.unwrap_or_else(|| Err(NodeError::NoController(self.describe_search())))?;
        self.registration.set(Some(broker));
        if self.directories.has_lost_a_journal(&self.env).await? {
            self.renounce_eligibility(broker).or(async { Err(self.failed().await) }).await?;
        }
        self.recover(broker, tuning).await
    }

    /// For logs that may be short without showing it. It comes before recovery, which would erase the evidence.
    async fn renounce_eligibility(&self, broker: BrokerRun) -> Result<(), NodeError> {
        let (image, node) = (self.mirror.borrow().image().clone(), broker.node);
        let has_a_better = |it: &Partition| it.counts_on(node) && it.isr.len() + it.eligible.len() > 1;
        let ids = Vec::from_iter(image.partitions_on(node).filter(|&id| image.partition(id).is_some_and(has_a_better)));
        while !ids.is_empty() {
            match self.command(Command::ReplicasLost { broker, ids: ids.clone() }).await {
                Ok(_) => break,
                Err(rejection) if rejection.code == ErrorCode::RequestTimedOut => {}
                Err(rejection) => return Err(NodeError::Refused(rejection.message)),
            }
        }
        Ok(())
    }

    async fn register(&self, mut endpoints: Vec<Endpoint>) -> Result<BrokerRun, NodeError> {
        // The controller probes the first, and may not know which one other nodes can reach.
        endpoints.sort_by_key(|endpoint| endpoint.listener != self.config.cluster.peer_listener);
        let (node, rack) = (self.config.node_id, self.config.rack.clone());
        self.changed.until(|| self.mirror.borrow().index().is_some()).await;
        let image = self.mirror.borrow().image().clone();
        if let Some(registered) = image.brokers.get(&node) {
            self.directories.check_none_is_missing(registered, image.brokers.len() == 1)?;
        }
        let directories = self.directories.name(&self.env, &image.founding).await?;
        let state = BrokerState::Fenced;
        let broker = Broker { id: node, epoch: 0, rack, endpoints, directories, run: self.run, state };

        let mut give_up_at = None;
        loop {
            let rejection = match self.command(Command::Register(broker.clone())).await {
                Ok(Outcome::Registered { epoch }) if self.is_registered() => return Ok(BrokerRun { node, epoch }),
                Ok(_) => return Err(NodeError::Refused(format!("another process has taken node.id {}", node.0))),
                Err(rejection) if rejection.code == ErrorCode::RequestTimedOut => continue,
                Err(rejection) => rejection,
            };
            if rejection.code == ErrorCode::DuplicateBrokerRegistration {
                // If the other process is dead, it is fenced within a session timeout.
                let deadline = *give_up_at.get_or_insert_with(|| {
                    warn!("waiting to see whether another broker with node.id {} is alive", node.0);
                    self.env.now() + self.config.cluster.session_timeout + 4 * DUPLICATE_PAUSE
                });
                if self.env.now() < deadline {
                    self.env.sleep(DUPLICATE_PAUSE).await;
                    continue;
                }
                self.directories.unname(&self.env).await?;
            }
            return Err(NodeError::Refused(format!(
                "the controller refuses node.id {}: {}",
                node.0, rejection.message
            )));
        }
    }

    fn is_registered(&self) -> bool {
        self.mirror.borrow().image().brokers.get(&self.config.node_id).is_some_and(|broker| broker.run == self.run)
    }

    async fn recover(&self, broker: BrokerRun, tuning: &Tuning) -> Result<Vec<Seed>, NodeError> {
        let (config, shards) = (&self.config, self.config.shard_cpus.len());
        let image = self.mirror.borrow_mut().seed();
        let (view, changes) = View::new(image, config, shards);
        let opened = changes.iter().flatten().filter_map(|change| match change {
            Change::Open(wanted, ..) => Some(wanted.clone()),
            _ => None,
        });
        let (wanted, was_deleted): (Vec<_>, _) = (opened.collect(), |topic| view.image.was_deleted(topic));
        let recovered =
            recovery::recover(&self.env, &config.log_dirs, &wanted, was_deleted, shards as u16, tuning).await?;
        let logs = recovered.iter().flatten().flat_map(|share| &share.logs);
        self.lost.replace(Some(logs.filter(|(_, log)| log.is_lost()).map(|(&id, _)| id).collect()));

        let (peers, inboxes): (Vec<_>, Vec<_>) = (0..shards).map(|_| inbox::channel()).unzip();
        let view = Arc::new(view);
        let shares = (0..).map(ShardId).zip(changes).zip(recovered).zip(inboxes);
        let seeds = shares.map(|(((id, changes), recovered), inbox)| Seed {
            id,
            config: config.clone(),
            tuning: tuning.clone(),
            broker_epoch: broker.epoch,
            view: view.clone(),
            changes,
            recovered,
            peers: peers.clone(),
            inbox,
        });
        Ok(seeds.collect())
    }
}
