//! From directories on disk to a cluster with this node registered in it and its logs recovered.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::config::BrokerConfig;
use crate::controller::quorum::{Quorum, SNAPSHOT_SLACK_BYTES};
use crate::controller::{self, BrokerRun, Command};
use crate::env::Env;
use crate::metadata::{Broker, BrokerState, Endpoint, Founding, Voter};
use crate::shard::{Change, View};
use crate::storage::directory::{self, Identity};
use crate::storage::recovery::{self, Recovered};
use crate::storage::{StorageError, Tuning};
use crate::types::Id;

type Identities<'a> = BTreeMap<&'a PathBuf, Option<Identity>>;

pub struct Booted<E: Env> {
    pub quorum: Quorum<E>,
    pub view: View,
    /// For each shard.
    pub shares: Vec<(Vec<Change>, Vec<Recovered>)>,
}

pub async fn boot<E: Env>(
    env: &E,
    config: &BrokerConfig,
    endpoints: Vec<Endpoint>,
    tuning: &Tuning,
) -> Result<Booted<E>, StorageError> {
    let mut identities = Identities::new();
    for dir in config.log_dirs.iter().chain([&config.metadata_log_dir]) {
        identities.insert(dir, Identity::read(env, dir).await?);
    }
    let mut quorum = open_quorum(env, config, &identities).await?;
    check_identities(config, &quorum, &identities)?;
    let directories = name_directories(env, config, &quorum.image().founding, identities).await?;

    let (node, rack, run) = (config.node_id, config.rack.clone(), Id::generate(|| env.random()));
    let broker = Broker { id: node, epoch: 0, rack, endpoints, directories, run, state: BrokerState::Fenced };
    let decision = controller::decide(quorum.image(), config, Command::Register(broker), || env.random());
    quorum.commit(&decision.expect("a sole node's registration is never refused").records).await?;
    let broker = BrokerRun { node, epoch: quorum.image().brokers[&node].epoch };
    let unfence = Command::Unfence { broker, lost: Some(Vec::new()) };
    let decision = controller::decide(quorum.image(), config, unfence, || env.random());
    quorum.commit(&decision.expect("it has just registered").records).await?;

    let shards = config.shard_cpus.len();
    let (view, changes) = View::new(quorum.image().clone(), config, shards);
    let opened = changes.iter().flatten().filter_map(|change| match change {
        Change::Open(wanted, _) => Some(wanted.clone()),
        _ => None,
    });
    let (wanted, was_deleted): (Vec<_>, _) = (opened.collect(), |topic| view.image.was_deleted(topic));
    let recovered = recovery::recover(env, &config.log_dirs, &wanted, was_deleted, shards as u16, tuning).await?;
    Ok(Booted { quorum, shares: changes.into_iter().zip(recovered).collect(), view })
}

async fn open_quorum<E: Env>(
    env: &E,
    config: &BrokerConfig,
    identities: &Identities<'_>,
) -> Result<Quorum<E>, StorageError> {
    let root = &config.metadata_log_dir;
    loop {
        if let Some(quorum) = Quorum::open(env, root, SNAPSHOT_SLACK_BYTES).await? {
            return Ok(quorum);
        }
        // A new cluster would know none of the topics in a directory that has been used.
        if let Some((used, _)) = identities.iter().find(|(_, identity)| identity.is_some()) {
            return Err(StorageError::Mismatch(format!(
                "{} belongs to a cluster whose metadata log is not in {}: restore it, or correct metadata.log.dir",
                used.display(),
                root.display()
            )));
        }
        let new_id = || Id::generate(|| env.random());
        let cluster_id = config.cluster_id.clone().unwrap_or_else(|| new_id().to_string());
        let voters = vec![Voter { node: config.node_id, directory: new_id() }];
        Quorum::found(env, root, Founding { cluster_id, incarnation: new_id(), voters }).await?;
    }
}

fn check_identities<E: Env>(
    config: &BrokerConfig,
    quorum: &Quorum<E>,
    identities: &Identities<'_>,
) -> Result<(), StorageError> {
    let (image, node, metadata_dir) = (quorum.image(), config.node_id, config.metadata_log_dir.display());
    let (founding, refuse) = (&image.founding, |why| Err(StorageError::Mismatch(why)));
    if let Some(wanted) = config.cluster_id.as_ref().filter(|&wanted| *wanted != founding.cluster_id) {
        return refuse(format!(
            "cluster.id is {wanted}, but {metadata_dir} belongs to cluster {}",
            founding.cluster_id
        ));
    }
    if let Some(other) = founding.voters.iter().find(|voter| voter.node != node) {
        return refuse(format!("node.id is {}, but {metadata_dir} belongs to node {}", node.0, other.node.0));
    }
    let mut present = BTreeMap::new();
    for (dir, identity) in identities.iter().filter_map(|(dir, identity)| Some((*dir, identity.as_ref()?))) {
        if (identity.incarnation, identity.node) != (founding.incarnation, node) {
            let (theirs, dir) = (&identity.cluster_id, dir.display());
            return refuse(format!(
                "{dir} belongs to another cluster ({theirs}, node {}) than {metadata_dir}",
                identity.node.0
            ));
        }
        if let Some(twin) = present.insert(identity.directory, dir) {
            return refuse(format!("{} and {} have one directory.id: is one a copy?", twin.display(), dir.display()));
        }
    }
    // Starting without it would serve its partitions as if they were empty.
    let is_missing = |id: &&Id| !present.get(id).is_some_and(|dir| config.log_dirs.contains(dir));
    if let Some(missing) = image.brokers.get(&node).and_then(|broker| broker.directories.iter().find(is_missing)) {
        let file = directory::FILE;
        return refuse(format!(
            "no directory in log.dirs has directory.id={missing} in its {file}: is its disk mounted?"
        ));
    }
    Ok(())
}

/// Gives each new directory an identity, and returns the ids of the log directories.
async fn name_directories(
    env: &impl Env,
    config: &BrokerConfig,
    founding: &Founding,
    identities: Identities<'_>,
) -> Result<Vec<Id>, StorageError> {
    let mut ids = Vec::new();
    for (dir, known) in identities {
        let directory = match known {
            Some(identity) => identity.directory,
            None => {
                let voter = founding.voters.first().filter(|_| *dir == config.metadata_log_dir);
                let directory = voter.map_or_else(|| Id::generate(|| env.random()), |voter| voter.directory);
                let (cluster_id, incarnation) = (founding.cluster_id.clone(), founding.incarnation);
                Identity { directory, node: config.node_id, cluster_id, incarnation }.write(env, dir).await?;
                directory
            }
        };
        ids.extend(config.log_dirs.contains(dir).then_some(directory));
    }
    Ok(ids)
}
