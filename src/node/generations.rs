//! Tells a log directory that has been put back from a copy. The broker writes a rising generation into each, and then
//! has the controller record it: when it starts, while it writes replicated logs, and when it stops. So a directory is
//! never behind the record unless it has gone back in time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tracing::{debug, warn};

use super::{Node, NodeError};
use crate::controller::{BrokerRun, Command};
use crate::env::{Env, Priority, Promise, timeout};
use crate::metadata::{Generation, Image};
use crate::shard::RestoreState;
use crate::storage::directory::Identity;
use crate::storage::recovery::{Recovered, Wanted};
use crate::storage::sealed::{self, Format};
use crate::types::codec::{Codec, stored_fields};
use crate::types::planted::{Fault, is_planted};
use crate::types::{Id, Level, NodeId, PartitionId};

const FILE: &str = "run.stamp";
const FORMAT: Format = Format { magic: b"BOBBINRS", version: 1 };

#[derive(Clone, Copy)]
struct GenerationFile {
    generation: Generation,
    /// The count of this run that the controller had recorded by then, or 0.
    recorded: u64,
    /// Nothing was acknowledged after it.
    is_last_of_run: bool,
    /// The directory was put back, and some of the broker's replicas have not caught up since.
    is_catching_up: bool,
}
stored_fields!(GenerationFile { generation, recorded, is_last_of_run, is_catching_up });

impl GenerationFile {
    /// One that cannot be read vouches for nothing.
    async fn read(env: &impl Env, dir: &Path) -> Option<Self> {
        FORMAT.read(env, &dir.join(FILE), |_, body| Self::from_bytes(body)).await.ok()?
    }

    /// Whether `image` lacks something that the broker had seen committed.
    fn is_ahead_of(&self, image: &Image, node: NodeId, directory: Id) -> bool {
        let broker_epoch = self.generation.broker_epoch;
        match image.brokers.get(&node) {
            None => image.first_broker_epoch <= broker_epoch,
            Some(broker) if broker.epoch != broker_epoch => broker.epoch < broker_epoch,
            Some(_) => self.recorded > recorded_count(image, BrokerRun { node, epoch: broker_epoch }, directory),
        }
    }
}

fn recorded_count(image: &Image, run: BrokerRun, directory: Id) -> u64 {
    image.generation(run.node, directory).filter(|it| it.broker_epoch == run.epoch).map_or(0, |it| it.count)
}

#[derive(Default)]
pub struct Generations {
    /// Empty until what they held has been judged, since a new generation erases the evidence.
    directories: RefCell<Vec<(PathBuf, Id)>>,
    count: Cell<u64>,
    is_catching_up: Cell<bool>,
    is_writing: Cell<bool>,
    /// Each directory's latest, and whether it succeeded.
    writes: RefCell<BTreeMap<Id, Rc<Promise<bool>>>>,
    wait_reason: RefCell<Option<String>>,
}

impl Generations {
    /// Why the broker has not asked to be registered, if it is for their sake.
    pub fn wait_reason(&self) -> Option<String> {
        self.wait_reason.borrow().clone()
    }
}

impl<E: Env> Node<E> {
    /// Metadata that has gone back would give out epochs again, and take newer topics for strays. This waits and does
    /// not refuse, since the image may be that of a controller which has been deposed and does not know it yet.
    pub(super) async fn until_controller_remembers(&self) {
        for dir in &self.config.log_dirs {
            let identity = Identity::read(&self.env, dir).await.ok().flatten();
            let Some((identity, file)) = identity.zip(GenerationFile::read(&self.env, dir).await) else { continue };
            let is_ahead = || file.is_ahead_of(self.metadata.borrow().image(), identity.node, identity.directory);
            if is_ahead() {
                let why = format!(
                    "the controller's metadata is older than {}. If it has come from a backup, stop the controller \
                     and run `bobbin quorum recover` on it; to follow it as it is, remove {FILE} from that directory, \
                     whose replicas then count as put back from a copy and may need an unclean election",
                    dir.display()
                );
                warn!("{why}");
                self.generations.wait_reason.replace(Some(why));
                self.changed.until(|| !is_ahead()).await;
                self.generations.wait_reason.take();
            }
        }
    }

    /// Has the controller count no more on replicas that have gone back, and says whether any have. `recovered` has
    /// each shard's part of `dirs`.
    pub(super) async fn check_generations(
        self: &Rc<Self>,
        broker: BrokerRun,
        dirs: &[PathBuf],
        (wanted, recovered): (&[Wanted], &[Vec<Recovered>]),
        image: &Image,
    ) -> Result<(Arc<RestoreState>, bool), NodeError> {
        let (mut directories, mut stopped_cleanly, mut has_gone_back) = (Vec::new(), true, false);
        // A replica that no directory has may have been made after the copy.
        let mut restored = BTreeSet::from_iter(wanted.iter().map(|wanted| wanted.id));
        for (at, dir) in dirs.iter().enumerate() {
            let Some(Identity { directory, .. }) = Identity::read(&self.env, dir).await? else { continue };
            let file = GenerationFile::read(&self.env, dir).await;
            let recorded = image.generation(broker.node, directory).filter(|_| !is_planted(Fault::GenerationsIgnored));
            if file.map(|file| file.generation) < recorded {
                has_gone_back = true;
                warn!(
                    "{} is older than when this broker last used it, as if it was put back from a copy: its replicas \
                     lead only once they have caught up, unless they are a partition's only one",
                    dir.display()
                );
            } else {
                recovered.iter().flat_map(|of_shard| of_shard[at].logs.keys()).for_each(|id| _ = restored.remove(id));
            }
            stopped_cleanly &= file.is_some_and(|file| file.is_last_of_run);
            let is_catching_up = has_gone_back || file.is_some_and(|file| file.is_catching_up);
            self.generations.is_catching_up.update(|it| it || is_catching_up);
            directories.push((dir.clone(), directory));
        }
        if has_gone_back {
            self.report_until_committed(Command::ReplicasRestored { broker, ids: Vec::from_iter(restored) }).await?;
        }
        self.generations.directories.replace(directories);
        if let Some(command) = self.write_generation(false).await {
            self.report_until_committed(command).await?;
        }
        let restore = Arc::new(RestoreState::new(stopped_cleanly, self.generations.is_catching_up.get()));
        self.env.spawn(Priority::Control, self.clone().keep_generations_rising(restore.clone()));
        Ok((restore, has_gone_back))
    }

    async fn keep_generations_rising(self: Rc<Self>, restore: Arc<RestoreState>) {
        // An idle broker writes none. One more generation after the last write covers those still in flight.
        let (mut was_writing, mut is_due) = (false, self.level() < Level::Four);
        self.changed.until(|| self.level() >= Level::Four).await;
        loop {
            let is_writing = restore.take_writes();
            is_due |= is_writing | std::mem::replace(&mut was_writing, is_writing) | self.ends_catching_up();
            if self.is_stopping.get() {
                return;
            }
            if is_due && let Some(command) = self.write_generation(false).await {
                is_due = self.command(command).await.is_err();
            }
            self.env.sleep(self.generation_interval()).await;
        }
    }

    fn generation_interval(&self) -> Duration {
        self.config.cluster.session_timeout / 3
    }

    pub(super) fn level(&self) -> Level {
        self.metadata.borrow().image().level
    }

    fn ends_catching_up(&self) -> bool {
        let (metadata, node) = (self.metadata.borrow(), self.config.node_id);
        let is_whole = |id: PartitionId| metadata.image().partition(id).is_some_and(|it| it.may_elect(node));
        self.generations.is_catching_up.get()
            && metadata.image().partitions_on(node).all(is_whole)
            && self.generations.is_catching_up.take()
    }

    /// Writes the next generation, and gives the command that records it for the directories that have taken it.
    pub(super) async fn write_generation(&self, is_last_of_run: bool) -> Option<Command> {
        let (generations, broker) =
            (&self.generations, self.registration.get().filter(|_| self.level() >= Level::Four)?);
        self.changed.until(|| !generations.is_writing.get()).await;
        generations.is_writing.set(true);
        generations.count.update(|count| count + 1);
        let generation = Generation { broker_epoch: broker.epoch, count: generations.count.get() };
        let write = async |(dir, id): (PathBuf, Id)| {
            let earlier = generations.writes.borrow().get(&id).cloned();
            if let Some(earlier) = earlier {
                earlier.wait().await;
            }
            let recorded = recorded_count(self.metadata.borrow().image(), broker, id);
            let is_catching_up = generations.is_catching_up.get();
            let file = GenerationFile { generation, recorded, is_last_of_run, is_catching_up };
            let (env, done) = (self.env.clone(), Rc::new(Promise::default()));
            generations.writes.borrow_mut().insert(id, done.clone());
            let outcome = done.clone();
            self.env.spawn(Priority::Control, async move {
                let written = sealed::replace(&env, &dir.join(FILE), FORMAT.seal(|out| file.put(out))).await;
                // The directory's store reports a disk that is full or has failed.
                let written = written.inspect_err(|error| debug!("cannot write a log directory's generation: {error}"));
                outcome.keep(written.is_ok());
            });
            done.wait().await.then_some(id)
        };
        // A directory that hangs must not keep the others from being recorded.
        let in_time =
            async |directory| timeout(&self.env, self.generation_interval(), write(directory)).await.flatten();
        let all = generations.directories.borrow().clone();
        let directories = Vec::from_iter(join_all(all.into_iter().map(in_time)).await.into_iter().flatten());
        generations.is_writing.set(false);
        self.changed.notify();
        let count = generation.count;
        (!directories.is_empty()).then_some(Command::DirectoryGenerations { broker, directories, count })
    }

    /// A machine that is resumed from a snapshot with its memory goes on in the same run.
    pub(super) fn check_run_has_not_gone_back(&self, broker: BrokerRun, image: &Image) -> Result<(), String> {
        let own = Some(Generation { broker_epoch: broker.epoch, count: self.generations.count.get() });
        if self.generations.directories.borrow().iter().all(|&(_, id)| image.generation(broker.node, id) <= own) {
            return Ok(());
        }
        self.generations.directories.take();
        Err("this process has gone back in time, as if it was resumed from a snapshot: start it again".to_owned())
    }
}
