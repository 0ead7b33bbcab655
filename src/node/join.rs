//! From directories on disk to a broker that is registered, with its logs recovered.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use tracing::{error, warn};

use super::directories::Missing;
use super::{Node, NodeError, RETRY_PAUSE};
use crate::controller::{BrokerRun, Command, Outcome, Rejection};
use crate::env::{Env, Priority, timeout};
use crate::metadata::{Broker, BrokerState, Endpoint, Image, Partition, Topic};
use crate::shard::{Change, ShardSetup, View, inbox};
use crate::storage::Tuning;
use crate::storage::recovery::{self, Recovered, Wanted};
use crate::storage::unsynced::register;
use crate::types::planted::{Fault, is_planted};
use crate::types::{ErrorCode, ShardId};

const DUPLICATE_PAUSE: Duration = Duration::from_millis(250);

/// The metadata that the shards start from, and the logs that go with it.
struct OpenedLogs {
    view: View,
    changes: Vec<Vec<Change>>,
    wanted: Vec<Wanted>,
    recovered: Vec<Vec<Recovered>>,
    tuning: Tuning,
}

impl<E: Env> Node<E> {
    /// Gives one setup for each shard. The broker stays fenced until `attach`.
    pub async fn join(
        self: &Rc<Self>,
        endpoints: Vec<Endpoint>,
        tuning: &Tuning,
    ) -> Result<Vec<ShardSetup>, NodeError> {
        self.env.spawn(Priority::Control, self.clone().keep_session());
        self.env.spawn(Priority::Control, self.clone().expire_commands());
        let registration = self.register(endpoints).or(async { Err(self.failed().await) });
        let broker = timeout(&self.env, self.config.cluster.registration_timeout, registration).await;
        let why = || self.generations.wait_reason().unwrap_or_else(|| self.describe_search());
        let (broker, missing) = broker.unwrap_or_else(|| Err(NodeError::NoController(why())))?;
        self.registration.set(Some(broker));
        self.env.spawn(Priority::Control, self.clone().keep_level_marked());
        self.env.spawn(Priority::Control, self.clone().publish_common_settings());
        if self.directories.has_lost_a_journal(&self.env).await {
            self.renounce_eligibility(broker).await?;
        }
        self.recover(broker, missing, tuning).await
    }

    async fn keep_level_marked(self: Rc<Self>) {
        self.directories.keep_level_marked(&self.env, &self.changed, || self.level()).await;
    }

    async fn publish_common_settings(self: Rc<Self>) {
        let (node, settings) = (Some(self.config.node_id), self.config.common_settings_in_file());
        loop {
            self.changed.until(|| self.metadata.borrow().image().lacks_common_settings(node, &settings)).await;
            if self.command(Command::PublishCommonSettings { node, settings: settings.clone() }).await.is_err() {
                self.env.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// For logs that may be short without showing it. It comes before recovery, which would erase the evidence.
    async fn renounce_eligibility(&self, broker: BrokerRun) -> Result<(), NodeError> {
        let (image, node) = (self.metadata.borrow().image().clone(), broker.node);
        let has_a_better = |it: &Partition| it.counts_on(node) && it.isr.len() + it.eligible.len() > 1;
        // One that has only crashed may hold more, which comparing the logs will show.
        let has_a_rival = |it: &Partition| it.counts_on(node) && !has_a_better(it) && !it.last_eligible.is_empty();
        let those = |is_one: &dyn Fn(&Partition) -> bool| {
            Vec::from_iter(image.partitions_on(node).filter(|&id| image.partition(id).is_some_and(is_one)))
        };
        let (lost, uncertain) = (those(&has_a_better), those(&has_a_rival));
        if !lost.is_empty() {
            self.report_until_committed(Command::ReplicasLost { broker, ids: lost }).await?;
        }
        if !uncertain.is_empty() {
            self.report_until_committed(Command::ReplicasUnsynced { broker, ids: uncertain }).await?;
        }
        Ok(())
    }

    /// For replicas that were acknowledging from memory when the last run stopped uncleanly.
    async fn report_unsynced(&self, broker: BrokerRun, dirs: &[PathBuf], image: &Image) -> Result<(), NodeError> {
        let left = register::UnsyncedTopics::find(&self.env, dirs).await?;
        let is_listed = |topic| left.lists(topic) && image.topic(topic).is_some_and(|it| !Topic::is_internal(&it.name));
        let mut ids = Vec::from_iter(image.partitions_on(broker.node).filter(|id| is_listed(id.topic)));
        if !ids.is_empty() {
            warn!("{} replicas may have lost records that they acknowledged from memory", ids.len());
        }
        // A sole replica would be elected again at once.
        ids.retain(|&id| image.partition(id).is_some_and(|partition| partition.replicas.len() > 1));
        if !ids.is_empty() && !is_planted(Fault::EligibleAfterCrash) {
            self.report_until_committed(Command::ReplicasUnsynced { broker, ids }).await?;
        }
        Ok(left.clear(&self.env).await?)
    }

    /// Returns only once the controller has committed it.
    pub(super) async fn report_until_committed(&self, command: Command) -> Result<(), NodeError> {
        let refused = |rejection: Rejection| NodeError::Refused(rejection.message);
        let attempts = async { self.command_until_answered(command).await.map(drop).map_err(refused) };
        attempts.or(async { Err(self.failed().await) }).await
    }

    async fn register(&self, mut endpoints: Vec<Endpoint>) -> Result<(BrokerRun, Missing), NodeError> {
        // The controller probes the first, and may not know which one other nodes can reach.
        endpoints.sort_by_key(|endpoint| endpoint.listener != self.config.cluster.peer_listener);
        let (node, rack) = (self.config.node_id, self.config.rack.clone());
        self.changed.until(|| self.metadata.borrow().index().is_some()).await;
        self.until_controller_remembers().await;
        let image = self.metadata.borrow().image().clone();
        let missing = self.directories.find_missing(&self.env, &image).await?;
        let mut directories = self.directories.name(&self.env, &image, !missing.may_return()).await?;
        // They stay registered until the controller has been told which replicas went with them.
        directories.extend(&missing.ids);
        let state = BrokerState::Fenced;
        let broker = Broker { id: node, epoch: 0, rack, endpoints, directories, run: self.run, state };

        let mut give_up_at = None;
        loop {
            let rejection = match self.command_until_answered(Command::Register(broker.clone())).await {
                Ok(Outcome::Registered { epoch }) if self.is_registered() => {
                    return Ok((BrokerRun { node, epoch }, missing));
                }
                Ok(_) => return Err(NodeError::Refused(format!("another process has taken node.id {}", node.0))),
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
            let why = format!("the controller refuses node.id {}: {}", node.0, rejection.message);
            return Err(NodeError::Refused(why));
        }
    }

    fn is_registered(&self) -> bool {
        self.metadata.borrow().image().brokers.get(&self.config.node_id).is_some_and(|broker| broker.run == self.run)
    }

    /// A directory that cannot be read moves to `offline`, as long as another is left.
    async fn recover_from(
        &self,
        (used, offline): (&mut Vec<PathBuf>, &mut Vec<PathBuf>),
        wanted: &[Wanted],
        image: &Image,
        tuning: &Tuning,
    ) -> Result<Vec<Vec<Recovered>>, NodeError> {
        let is_obsolete = |topic, dir_name: &str| {
            let is_its_name = |(name, index): (&str, &str)| {
                let is_partition = |count| index.parse::<usize>().is_ok_and(|index| index < count);
                image.topic(topic).is_some_and(|topic| *topic.name == *name && is_partition(topic.partitions.len()))
            };
            // A recovered quorum may have forgotten that a partition was moved here, and so has this only copy.
            image.was_deleted(topic) || image.recoveries == 0 && dir_name.rsplit_once('-').is_some_and(is_its_name)
        };
        loop {
            let shards = self.config.shard_cpus.len() as u16;
            let error = match recovery::recover(&self.env, used, wanted, is_obsolete, shards, tuning).await {
                Ok(recovered) => return Ok(recovered),
                Err(error) => error,
            };
            match used.iter().position(|dir| error.is_within(dir)).filter(|_| used.len() > 1) {
                Some(at) => offline.push(used.remove(at)),
                None => return Err(error.into()),
            }
            error!("a log directory is offline: {error}");
        }
    }

    /// Recovers the logs that the newest metadata places here. A second call is like a start after a crash.
    async fn open_logs(
        &self,
        dirs: (&mut Vec<PathBuf>, &mut Vec<PathBuf>),
        tuning: &Tuning,
    ) -> Result<OpenedLogs, NodeError> {
        let image = self.metadata.borrow_mut().seed();
        let tuning = Tuning { level: image.level, ..tuning.clone() };
        let (view, changes) = View::new(image, &self.config, self.config.shard_cpus.len());
        let wanted = Vec::from_iter(changes.iter().flatten().filter_map(|change| match change {
            Change::Open(wanted, ..) => Some(wanted.clone()),
            _ => None,
        }));
        let recovered = self.recover_from(dirs, &wanted, &view.image, &tuning).await?;
        Ok(OpenedLogs { view, changes, wanted, recovered, tuning })
    }

    async fn recover(
        self: &Rc<Self>,
        broker: BrokerRun,
        missing: Missing,
        tuning: &Tuning,
    ) -> Result<Vec<ShardSetup>, NodeError> {
        let (config, shards) = (&self.config, self.config.shard_cpus.len());
        let (mut used, mut offline_dirs) = self.directories.split(&missing);
        let mut opened = self.open_logs((&mut used, &mut offline_dirs), tuning).await?;
        let (restore, has_gone_back) =
            self.check_generations(broker, &used, (&opened.wanted, &opened.recovered), &opened.view.image).await?;
        if has_gone_back {
            // The shards must start from metadata that no longer counts on the restored replicas. A compacted one
            // that still looked eligible would not be copied anew, and would keep keys whose tombstones it missed.
            drop(opened);
            opened = self.open_logs((&mut used, &mut offline_dirs), tuning).await?;
        }
        let OpenedLogs { view, mut changes, wanted, recovered, tuning } = opened;
        self.report_unsynced(broker, &used, &view.image).await?;
        let logs = recovered.iter().flatten().flat_map(|found| &found.logs);
        let mut lost: Vec<_> = logs.clone().filter(|(_, log)| log.is_lost()).map(|(&id, _)| id).collect();

        // Each directory knows its own partitions, even the empty ones. The rest may be in one that is not here.
        let mut elsewhere = BTreeSet::new();
        if !missing.ids.is_empty() || !offline_dirs.is_empty() {
            elsewhere.extend(wanted.iter().map(|wanted| wanted.id));
            logs.for_each(|(id, _)| _ = elsewhere.remove(id));
        }
        if missing.may_return() || !offline_dirs.is_empty() {
            let is_here =
                |change: &Change| !matches!(change, Change::Open(wanted, _) if elsewhere.contains(&wanted.id));
            changes.iter_mut().for_each(|changes| changes.retain(is_here));
            lost.extend(elsewhere);
        } else if !missing.ids.is_empty() {
            warn!("{} replicas were in log.dirs.lost, and start empty", elsewhere.len());
            let (directories, ids) = (missing.ids, Vec::from_iter(elsewhere));
            self.report_until_committed(Command::DirectoriesLost { broker, directories, ids }).await?;
        }
        self.lost.replace(Some(lost));

        let (peers, inboxes): (Vec<_>, Vec<_>) = (0..shards).map(|_| inbox::channel()).unzip();
        let view = Arc::new(view);
        let of_shards = (0..).map(ShardId).zip(changes).zip(recovered).zip(inboxes);
        let setups = of_shards.map(|(((id, changes), recovered), inbox)| ShardSetup {
            id,
            config: config.clone(),
            tuning: tuning.clone(),
            broker_epoch: broker.epoch,
            restore: restore.clone(),
            view: view.clone(),
            changes,
            recovered,
            offline_dirs: offline_dirs.clone(),
            peers: peers.clone(),
            inbox,
        });
        Ok(setups.collect())
    }
}
