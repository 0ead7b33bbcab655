//! This process as a member of its cluster: its part in the quorum, and its broker's session with the controller.
//! It lives on the first shard.

mod commands;
mod directories;
mod generations;
mod health;
mod join;
mod lifecycle;
mod metadata_cache;
mod pipe;
mod search;
mod session;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use tracing::{debug, error, info};

use self::commands::Commands;
use self::directories::Directories;
use self::generations::Generations;
use self::metadata_cache::MetadataCache;
use crate::config::{Address, BrokerConfig};
use crate::controller::BrokerRun;
use crate::controller::quorum::{self, Quorum};
use crate::controller::service::Service;
use crate::env::{Env, Priority, Signal};
use crate::metadata::Image;
use crate::protocol::peer::{Hello, Purpose};
use crate::shard::Shard;
use crate::storage::StorageError;
use crate::types::{Id, PartitionId};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// This node may not be, or may no longer be, a member of the cluster.
    #[error("{0}")]
    Refused(String),
    #[error("no controller has registered this broker within initial.broker.registration.timeout.ms: {0}")]
    NoController(String),
    #[error("{0}")]
    Quorum(String),
}

pub struct Node<E: Env> {
    env: E,
    config: Arc<BrokerConfig>,
    /// Tells this process from any other with the same node id.
    run: Id,
    directories: Directories,
    generations: Generations,
    /// On a voter.
    controller: Option<Rc<Service<E>>>,
    /// Why each voter was last found not to be the active controller.
    search_errors: RefCell<BTreeMap<Address, String>>,
    metadata: RefCell<MetadataCache>,
    commands: RefCell<Commands>,
    registration: Cell<Option<BrokerRun>>,
    /// What recovery found damaged, until the controller is known to have heard of it.
    lost: RefCell<Option<Vec<PartitionId>>>,
    first_shard: OnceCell<Rc<Shard<E>>>,
    is_ready: Cell<bool>,
    is_stopping: Cell<bool>,
    failure: RefCell<Option<NodeError>>,
    /// For all of the above.
    changed: Signal,
}

impl<E: Env> Node<E> {
    /// Reads the directories' identities and, on a voter, starts the quorum and the controller.
    pub async fn open(env: E, config: Arc<BrokerConfig>) -> Result<Rc<Self>, NodeError> {
        let directories = Directories::read(&env, config.clone()).await?;
        let mut controller = None;
        if config.cluster.is_controller {
            let settings = quorum::Settings::new(&config, directories.incarnation());
            let settings = quorum::Settings { properties_id: directories.metadata_id(), ..settings };
            let quorum = Quorum::start(env.clone(), settings).await?;
            controller = Some(Service::start(env.clone(), config.clone(), quorum));
        }
        let node = Rc::new(Self {
            run: Id::generate(|| env.random()),
            commands: RefCell::new(Commands::new(config.cluster.session_timeout, env.now())),
            env,
            config,
            directories,
            generations: Generations::default(),
            controller,
            search_errors: RefCell::default(),
            metadata: RefCell::default(),
            registration: Cell::new(None),
            lost: RefCell::default(),
            first_shard: OnceCell::new(),
            is_ready: Cell::new(false),
            is_stopping: Cell::new(false),
            failure: RefCell::default(),
            changed: Signal::default(),
        });
        if let Some(quorum) = node.quorum() {
            node.env.spawn(Priority::Control, node.clone().watch_quorum(quorum.clone()));
        }
        Ok(node)
    }

    /// On a voter.
    pub fn controller(&self) -> Option<&Service<E>> {
        self.controller.as_deref()
    }

    pub fn quorum(&self) -> Option<&Rc<Quorum<E>>> {
        self.controller().map(|controller| &controller.quorum)
    }

    /// The newest metadata that the node has, which at first is none.
    pub fn image(&self) -> Image {
        self.quorum().map_or_else(|| self.metadata.borrow().image().clone(), |quorum| quorum.image())
    }

    /// Serves a link that came in by a controller listener.
    pub async fn serve(self: Rc<Self>, link: E::Link, hello: Hello) {
        let levels = self.quorum().map(|quorum| quorum.level()..=self.config.cluster.max_level);
        match (self.controller.clone(), hello.purpose) {
            _ if let Some(levels) = levels.filter(|levels| !levels.contains(&hello.level)) => {
                let (node, oldest, newest) = (hello.node.0, levels.start(), levels.end().number());
                info!("refusing node {node}, which has {}: this one takes {oldest} to {newest}", hello.level);
            }
            (Some(controller), Purpose::Quorum {}) => controller.quorum.clone().serve(link, hello).await,
            (Some(controller), Purpose::Session {}) => controller.serve(link, hello.node, hello.level).await,
            (Some(controller), Purpose::Introduction {}) => controller.quorum.introduce(link).await,
            _ => debug!("closing a link from node {}: {:?} is not served here", hello.node.0, hello.purpose),
        }
    }

    /// A broker is ready once its own shards show it active; a mere controller, once it is part of a cluster.
    pub async fn ready(&self) {
        self.changed.until(|| self.is_ready.get()).await;
    }

    /// Gives a reason to exit, to one caller.
    pub async fn failed(&self) -> NodeError {
        self.wait_for(|| self.failure.take()).await
    }

    fn fail(&self, error: NodeError) {
        self.failure.borrow_mut().get_or_insert(error);
        self.changed.notify();
    }

    async fn wait_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let mut found = None;
        let has_found = || {
            found = look();
            found.is_some()
        };
        self.changed.until(has_found).await;
        found.expect("the wait ends only with a find")
    }

    async fn watch_quorum(self: Rc<Self>, quorum: Rc<Quorum<E>>) {
        let has_failed = || quorum.failure().is_some();
        let is_broker = self.config.cluster.is_broker;
        if !is_broker {
            future::or(quorum.changed().until(has_failed), self.enter_as_controller(&quorum)).await;
        }
        quorum.changed().until(has_failed).await;
        let why = quorum.failure().unwrap_or_default();
        // A broker that is serving can go on without its voter, as it would with the whole quorum down. A failed
        // disk is different, since a restart may mend it.
        if is_broker && self.is_ready.get() && !quorum.has_failed_disk() {
            error!("this node takes no part in the quorum until a restart: {why}");
        } else {
            self.fail(NodeError::Quorum(why));
        }
    }

    async fn enter_as_controller(&self, quorum: &Quorum<E>) {
        quorum.changed().until(|| quorum.image().identity.incarnation != Id::default()).await;
        match self.directories.name(&self.env, &quorum.image(), true).await {
            Ok(_) => self.is_ready.set(true),
            Err(error) => self.fail(error.into()),
        }
        self.changed.notify();
        self.directories.keep_level_marked(&self.env, quorum.changed(), || quorum.level()).await;
    }
}
