//! The identities of this node's directories, and the checks that keep it from serving the wrong ones.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tracing::error;

use crate::config::BrokerConfig;
use crate::env::{Env, Signal};
use crate::metadata::Image;
use crate::storage::directory::{self, Identity};
use crate::storage::{At, StorageError, if_present, recovery};
use crate::types::level::unsupported;
use crate::types::{Id, Level};

/// As they were found at start-up.
pub struct Directories {
    config: Arc<BrokerConfig>,
    /// The log directories come first. One that has never been used has no identity.
    found: Vec<(PathBuf, Option<Identity>)>,
    /// Log directories that cannot be used, each with the reason.
    failed: Vec<(PathBuf, String)>,
    /// For `metadata.log.dir`, if that is new. The quorum is told before it is written.
    new_metadata_id: Id,
}

/// The log directories that a broker has registered and does not find.
#[derive(Default)]
pub struct Missing {
    pub ids: Vec<Id>,
    /// The operator has given up all of them.
    pub are_lost: bool,
}

impl Missing {
    /// Any empty directory may then be the place where one of them should be mounted.
    pub fn may_return(&self) -> bool {
        !self.ids.is_empty() && !self.are_lost
    }
}

fn refuse(why: String) -> Result<(), StorageError> {
    Err(StorageError::Mismatch(why))
}

impl Directories {
    pub async fn read(env: &impl Env, config: Arc<BrokerConfig>) -> Result<Self, StorageError> {
        let for_logs = config.log_dirs.iter().filter(|_| config.cluster.is_broker);
        let (mut found, mut failed): (Vec<(PathBuf, _)>, _) = (Vec::new(), config.failed_log_dirs.clone());
        for dir in for_logs.chain(config.cluster.is_controller.then_some(&config.metadata_log_dir)) {
            if found.iter().all(|(earlier, _)| earlier != dir) {
                let is_needed =
                    config.log_dirs.len() == 1 || config.cluster.is_controller && *dir == config.metadata_log_dir;
                match Identity::read(env, dir).await {
                    Err(error) if error.is_of_disk() && !is_needed => failed.push((dir.clone(), error.to_string())),
                    identity => found.push((dir.clone(), identity?)),
                }
            }
        }
        let directories = Self { config, found, failed, new_metadata_id: Id::generate(|| env.random()) };
        directories.check_among_themselves()?;
        Ok(directories)
    }

    fn named(&self) -> impl Iterator<Item = (&PathBuf, &Identity)> {
        self.found.iter().filter_map(|(dir, identity)| Some((dir, identity.as_ref()?)))
    }

    fn named_log_dirs(&self) -> impl Iterator<Item = (&PathBuf, &Identity)> {
        self.named().filter(|(dir, _)| self.config.log_dirs.contains(dir))
    }

    /// Of the cluster that they belong to, if any has been used.
    pub fn incarnation(&self) -> Option<Id> {
        self.named().next().map(|(_, identity)| identity.incarnation)
    }

    pub fn metadata_id(&self) -> Id {
        let known = self.named().find(|(dir, _)| **dir == self.config.metadata_log_dir);
        known.map_or(self.new_metadata_id, |(_, identity)| identity.directory)
    }

    fn check_among_themselves(&self) -> Result<(), StorageError> {
        let Some((first_dir, first)) = self.named().next() else { return Ok(()) };
        let (first_dir, node) = (first_dir.display(), self.config.node_id);
        let mut present = BTreeMap::new();
        for (dir, identity) in self.named().map(|(dir, identity)| (dir.display(), identity)) {
            if identity.level > self.config.cluster.max_level {
                return refuse(format!("{dir}: {}", unsupported(identity.level, self.config.cluster.max_level)));
            }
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

    /// With none of its directories a broker has been wiped, and the controller sees to it that it copies everything
    /// back, unless no other broker could have a copy. With some, the replicas in the others stay offline.
    pub async fn find_missing(&self, env: &impl Env, image: &Image) -> Result<Missing, StorageError> {
        let (registered, is_alone) = (image.brokers.get(&self.config.node_id), image.brokers.len() == 1);
        let (known, lost) = (registered.map_or(&[][..], |broker| &broker.directories), &self.config.lost_log_dirs);

        if let Some((dir, _)) = self.named_log_dirs().find(|(_, identity)| lost.contains(&identity.directory)) {
            let dir = dir.display();
            refuse(format!("log.dirs.lost names the directory.id of {dir}: empty it, or take it out of one list"))?;
        }
        let present: Vec<Id> = self.named_log_dirs().map(|(_, identity)| identity.directory).collect();
        let ids: Vec<Id> = known.iter().filter(|id| !present.contains(id)).copied().collect();
        let (is_wiped, are_lost) = (ids.len() == known.len(), ids.iter().all(|id| lost.contains(id)));
        if let Some((dir, why)) = self.failed.first().filter(|_| is_wiped || are_lost) {
            refuse(format!("{why}; repair {}, or take it out of log.dirs", dir.display()))?;
        }
        let problem = || {
            let (ids, file) = (Vec::from_iter(ids.iter().map(Id::to_string)).join(","), directory::FILE);
            format!(
                "no directory in log.dirs has directory.id={ids} in its {file}: is its disk mounted? \
                 If it is gone for good, start with log.dirs.lost={ids}"
            )
        };
        let cluster = &self.config.cluster;
        let has_kept_metadata = self.incarnation().is_some() || cluster.is_controller && cluster.voters.len() == 1;
        if is_wiped && !are_lost && is_alone && present.is_empty() && has_kept_metadata {
            refuse(problem())?;
        }
        if is_wiped {
            return Ok(Missing::default());
        }
        // A recovered quorum has wiped the run, and may have forgotten a directory.
        let is_current = registered.is_some_and(|broker| broker.run != Id::default());
        for (dir, _) in self.named_log_dirs().filter(|(_, identity)| is_current && !known.contains(&identity.directory))
        {
            if recovery::has_checkpoint(env, dir).await? {
                let dir = dir.display();
                refuse(format!("the broker has since run without {dir}, so what that holds is stale: empty it"))?;
            }
        }
        self.failed.iter().for_each(|(_, why)| error!("a log directory is offline: {why}"));
        if !are_lost {
            error!("some replicas are offline, since {}", problem());
        }
        Ok(Missing { ids, are_lost })
    }

    /// The log directories that are used, and those that are not.
    pub fn split(&self, missing: &Missing) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let for_logs = self.found.iter().filter(|(dir, _)| self.config.log_dirs.contains(dir));
        let (used, empty): (Vec<_>, Vec<_>) = for_logs.partition(|(_, known)| known.is_some() || !missing.may_return());
        let offline = empty.into_iter().map(|(dir, _)| dir).chain(self.failed.iter().map(|(dir, _)| dir));
        (used.into_iter().map(|(dir, _)| dir.clone()).collect(), offline.cloned().collect())
    }

    /// Whether a log directory has been used, and has no checkpoint to say what it should hold.
    pub async fn has_lost_a_journal(&self, env: &impl Env) -> bool {
        for (dir, _) in self.named_log_dirs() {
            // One that cannot be read goes offline during recovery.
            if !recovery::has_checkpoint(env, dir).await.unwrap_or(true) {
                return true;
            }
        }
        false
    }

    /// Gives each new directory an identity if `takes_new`, and returns the ids of the log directories.
    pub async fn name(&self, env: &impl Env, image: &Image, takes_new: bool) -> Result<Vec<Id>, StorageError> {
        let mut ids = Vec::new();
        for (dir, known) in self.found.iter().filter(|(_, known)| known.is_some() || takes_new) {
            let directory = match known {
                Some(known) => known.directory,
                None if *dir == self.config.metadata_log_dir => self.new_metadata_id,
                None => Id::generate(|| env.random()),
            };
            if known.is_none() {
                let (cluster_id, incarnation) = (image.identity.cluster_id.clone(), image.identity.incarnation);
                let (node, level) = (self.config.node_id, image.level);
                Identity { directory, node, cluster_id, incarnation, level }.write(env, dir).await?;
            }
            ids.extend(self.config.log_dirs.contains(dir).then_some(directory));
        }
        Ok(ids)
    }

    /// Keeps the cluster's level in each directory, where a release that lacks it looks first. It begins once they have
    /// their identities. `changed` is notified when `level` may have risen.
    pub async fn keep_level_marked(&self, env: &impl Env, changed: &Signal, level: impl Fn() -> Level) {
        let mut marked = Level::default();
        while marked < Level::LATEST {
            changed.until(|| level() > marked).await;
            marked = level();
            self.mark(env, marked).await;
        }
    }

    /// A directory that cannot be marked is tried again at the next start. Its checkpoints have versions of their own.
    async fn mark(&self, env: &impl Env, level: Level) {
        for (dir, _) in self.found.iter().filter(|(_, known)| known.as_ref().is_none_or(|known| known.level < level)) {
            let marking = async {
                let Some(old) = Identity::read(env, dir).await?.filter(|old| old.level < level) else { return Ok(()) };
                Identity { level, ..old }.write(env, dir).await
            };
            if let Err(error) = marking.await {
                error!("cannot note {level} in a directory: {error}");
            }
        }
    }

    /// Undoes `name`, so that a broker that was refused for its node id can be given another.
    pub async fn unname(&self, env: &impl Env) -> Result<(), StorageError> {
        for (dir, _) in self.found.iter().rev().filter(|(_, known)| known.is_none()) {
            let path = dir.join(directory::FILE);
            if_present(env.remove(&path).await).at(&path)?;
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
