//! The identities of this node's directories, and the checks that keep it from serving the wrong ones.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::BrokerConfig;
use crate::env::Env;
use crate::metadata::{Broker, Founding};
use crate::storage::directory::{self, Identity};
use crate::storage::{At, StorageError, recovery};
use crate::types::Id;

/// As they were found at start-up.
pub struct Directories {
    config: Arc<BrokerConfig>,
    /// The log directories come first. One that has never been used has no identity.
    found: Vec<(PathBuf, Option<Identity>)>,
}

fn refuse(why: String) -> Result<(), StorageError> {
    Err(StorageError::Mismatch(why))
}

impl Directories {
    pub async fn read(env: &impl Env, config: Arc<BrokerConfig>) -> Result<Self, StorageError> {
        let for_logs = config.log_dirs.iter().filter(|_| config.cluster.is_broker);
        let mut found: Vec<(PathBuf, _)> = Vec::new();
        for dir in for_logs.chain(config.cluster.is_controller.then_some(&config.metadata_log_dir)) {
            if found.iter().all(|(earlier, _)| earlier != dir) {
                found.push((dir.clone(), Identity::read(env, dir).await?));
            }
        }
        let directories = Self { config, found };
        directories.check_among_themselves()?;
        Ok(directories)
    }

    fn named(&self) -> impl Iterator<Item = (&PathBuf, &Identity)> {
        self.found.iter().filter_map(|(dir, identity)| Some((dir, identity.as_ref()?)))
    }

    /// Of the cluster that they belong to, if any has been used.
    pub fn incarnation(&self) -> Option<Id> {
        self.named().next().map(|(_, identity)| identity.incarnation)
    }

    fn check_among_themselves(&self) -> Result<(), StorageError> {
        let Some((first_dir, first)) = self.named().next() else { return Ok(()) };
        let (first_dir, node) = (first_dir.display(), self.config.node_id);
        let mut present = BTreeMap::new();
        for (dir, identity) in self.named().map(|(dir, identity)| (dir.display(), identity)) {
            if (identity.incarnation, identity.node) != (first.incarnation, first.node) {
                let (cluster, node) = (&identity.cluster_id, identity.node.0);
                return refuse(format!(
                    "{dir} belongs to another cluster or node ({cluster}, {node}) than {first_dir}"
                ));
            }
            if let Some(twin) = present.insert(identity.directory, dir.to_string()) {
                return refuse(format!("{twin} and {dir} have one directory.id: is one a copy?"));
            }
        }
        if let Some(wanted) = self.config.cluster_id.as_ref().filter(|&wanted| *wanted != first.cluster_id) {
            return refuse(format!("cluster.id is {wanted}, but {first_dir} belongs to cluster {}", first.cluster_id));
        }
        if first.node != node {
            return refuse(format!("node.id is {}, but {first_dir} belongs to node {}", node.0, first.node.0));
        }
        Ok(())
    }

    /// Says why this node must not follow the controller of the given cluster.
    pub fn check_cluster(&self, cluster_id: &str, incarnation: Id) -> Result<(), String> {
        if let Some(wanted) = self.config.cluster_id.as_deref().filter(|&wanted| wanted != cluster_id) {
            return Err(format!("cluster.id is {wanted}, but the controller belongs to cluster {cluster_id}"));
        }
        match self.named().next() {
            Some((dir, ours)) if ours.cluster_id != cluster_id => Err(format!(
                "{} belongs to cluster {}, but the controller to cluster {cluster_id}: check controller.quorum.voters",
                dir.display(),
                ours.cluster_id
            )),
            Some((_, ours)) => check_incarnation(cluster_id, ours.incarnation, incarnation),
            None => Ok(()),
        }
    }

    /// Starting without one of its directories, a broker would serve those partitions as if they were empty. With
    /// none of them it has been wiped, and the controller sees to it that it copies everything back, unless
    /// no other broker could have a copy.
    pub fn check_none_is_missing(&self, registered: &Broker, is_alone: bool) -> Result<(), StorageError> {
        let for_logs = self.named().filter(|(dir, _)| self.config.log_dirs.contains(dir));
        let present: Vec<Id> = for_logs.map(|(_, identity)| identity.directory).collect();
        let Some(missing) = registered.directories.iter().find(|id| !present.contains(id)) else { return Ok(()) };
        let cluster = &self.config.cluster;
        let has_kept_metadata = self.incarnation().is_some() || cluster.is_controller && cluster.voters.len() == 1;
        if present.iter().any(|id| registered.directories.contains(id))
            || is_alone && present.is_empty() && has_kept_metadata
        {
            let file = directory::FILE;
            return refuse(format!(
                "no directory in log.dirs has directory.id={missing} in its {file}: is its disk mounted?"
            ));
        }
        Ok(())
    }

    /// Whether a log directory has been used, and has no checkpoint to say what it should hold.
    pub async fn has_lost_a_journal(&self, env: &impl Env) -> Result<bool, StorageError> {
        for (dir, _) in self.named().filter(|(dir, _)| self.config.log_dirs.contains(dir)) {
            if !recovery::has_checkpoint(env, dir).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives each new directory an identity, and returns the ids of the log directories.
    pub async fn name(&self, env: &impl Env, founding: &Founding) -> Result<Vec<Id>, StorageError> {
        let mut ids = Vec::new();
        for (dir, known) in &self.found {
            let directory = known.as_ref().map_or_else(|| Id::generate(|| env.random()), |known| known.directory);
            if known.is_none() {
                let (cluster_id, incarnation) = (founding.cluster_id.clone(), founding.incarnation);
                Identity { directory, node: self.config.node_id, cluster_id, incarnation }.write(env, dir).await?;
            }
            ids.extend(self.config.log_dirs.contains(dir).then_some(directory));
        }
        Ok(ids)
    }

    /// Undoes `name`, so that a broker that was refused for its node id can be given another.
    pub async fn unname(&self, env: &impl Env) -> Result<(), StorageError> {
        for (dir, _) in self.found.iter().rev().filter(|(_, known)| known.is_none()) {
            let path = dir.join(directory::FILE);
            env.remove(&path).await.at(&path)?;
        }
        Ok(())
    }
}

pub fn check_incarnation(cluster_id: &str, ours: Id, theirs: Id) -> Result<(), String> {
    if ours == theirs {
        return Ok(());
    }
    Err(format!(
        "the controller has founded cluster {cluster_id} anew, as incarnation {theirs}, but this node's data belongs \
         to incarnation {ours}: restore the controller's metadata.log.dir, or empty this node's log.dirs to start over"
    ))
}
