//! One core's part of the broker. A shard owns its parts and routes between them: `mailbox.rs` brings messages to their
//! handlers, and `effects.rs` takes what a partition asks for to the part that does it.

mod apply;
mod control;
mod coordinators;
mod dirs;
mod effects;
mod envelope;
pub mod inbox;
mod inspect;
mod lag;
mod mailbox;
mod moves;
mod offsets;
mod partitions;
mod peers;
mod produce;
mod quotas;
mod reads;
mod replication;
mod report;
mod subscriptions;
mod tickets;
mod transactions;
mod trim;
mod view;

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use self::control::Control;
use self::coordinators::Coordinators;
pub use self::coordinators::{CommitInTransaction, Coordinate};
use self::dirs::{DiskFailure, LogDirs};
#[cfg(test)]
pub use self::inspect::Inspected;
pub use self::inspect::{Inspect, ListProducers};
use self::mailbox::Mailbox;
pub use self::mailbox::{Mail, Message};
use self::moves::Moves;
pub use self::moves::{ListLogDirs, LogDir, LogInDir, MoveReplicas};
pub use self::offsets::{FindOffsets, Found, OffsetQuery, Wanted};
use self::partitions::Partitions;
use self::produce::Produces;
pub use self::produce::{AppendReply, AwaitCommit, Deferred, Mark, Withdraw};
pub use self::quotas::{Account, ListClients, MAX_NAME_BYTES};
use self::quotas::{Accounts, Quotas, Throttles};
pub use self::reads::{Fetched, Read};
use self::replication::Replication;
pub use self::replication::RestoreState;
use self::report::Reporter;
use self::subscriptions::Subscriptions;
pub use self::subscriptions::{Slot, Subscriber, Update, Updates};
pub use self::tickets::Ticket;
pub use self::transactions::Verification;
use self::transactions::{LeaderChannel, Verifier};
#[cfg(any(test, fuzzing))]
pub use self::transactions::{LeaderRequest, LeaderResponse};
pub use self::trim::{Trim, TrimPoint};
pub use self::view::{Change, Route, TopicView, View};
use crate::config::BrokerConfig;
use crate::env::{Env, MemoryUse, Priority, Signal};
use crate::metadata::Image;
use crate::replica::Effect;
pub use crate::replica::{Append, Isolation, PartitionRead, Reader, Redirect};
use crate::storage::recovery::Recovered;
use crate::storage::{StorageError, Store, Tuning};
use crate::types::ShardId;

/// All that a shard starts from.
pub struct ShardSetup {
    pub id: ShardId,
    pub config: Arc<BrokerConfig>,
    pub tuning: Tuning,
    /// Of this run's registration.
    pub broker_epoch: i64,
    pub restore: Arc<RestoreState>,
    pub view: Arc<View>,
    /// The partitions to open.
    pub changes: Vec<Change>,
    /// One for each log directory.
    pub recovered: Vec<Recovered>,
    pub offline_dirs: Vec<PathBuf>,
    /// Every shard's mailbox, this one's included.
    pub peers: Vec<inbox::Sender<Mail>>,
    pub inbox: inbox::Receiver<Mail>,
}

pub struct Shard<E: Env> {
    pub id: ShardId,
    pub env: E,
    pub config: Arc<BrokerConfig>,
    pub broker_epoch: i64,
    live_config: RefCell<Arc<BrokerConfig>>,
    view: RefCell<Arc<View>>,
    pub view_changed: Signal,
    mailbox: Mailbox,
    dirs: LogDirs<E>,
    partitions: Partitions<E>,
    /// Empty between events. It is kept so that a produce allocates nothing.
    effects: Cell<Vec<Effect>>,
    produces: Produces,
    subscriptions: Subscriptions,
    replication: Replication,
    moves: Moves<E>,
    coordinators: Coordinators<E>,
    verifier: Verifier,
    leader_channel: LeaderChannel,
    control: Control,
    pub accounts: Accounts,
    pub quotas: Quotas<E>,
    throttles: Throttles,
    reporter: Reporter,
}

impl<E: Env> Shard<E> {
    pub async fn start(env: E, setup: ShardSetup) -> Result<Rc<Self>, StorageError> {
        let (mut stores, mut events, mut found) = (Vec::new(), Vec::new(), BTreeMap::new());
        for Recovered { handover, logs } in setup.recovered {
            let (store, of_store) = Store::start(env.clone(), handover, setup.tuning.clone()).await?;
            found.extend(logs.into_iter().map(|(id, log)| (id, (store.clone(), log))));
            stores.push(store);
            events.push(of_store);
        }
        let shard = Rc::new(Self {
            id: setup.id,
            quotas: Quotas::new(env.clone(), &setup.config, setup.view.image.clone(), setup.id, setup.peers.len()),
            coordinators: Coordinators::new(setup.config.shard_memory()),
            partitions: Partitions::new(env.clone(), setup.id, &setup.config),
            env,
            live_config: RefCell::new(setup.config.clone()),
            config: setup.config,
            broker_epoch: setup.broker_epoch,
            view: RefCell::new(setup.view),
            view_changed: Signal::default(),
            mailbox: Mailbox::new(setup.peers),
            dirs: LogDirs::new(stores, setup.offline_dirs),
            effects: Cell::default(),
            produces: Produces::default(),
            subscriptions: Subscriptions::default(),
            replication: Replication { restore: setup.restore, ..Replication::default() },
            moves: Moves::new(),
            verifier: Verifier::default(),
            leader_channel: LeaderChannel::default(),
            control: Control::default(),
            accounts: Accounts::default(),
            throttles: Throttles::default(),
            reporter: Reporter::default(),
        });
        for mut events in events {
            let owner = shard.clone();
            shard.env.spawn(Priority::Data, async move {
                loop {
                    owner.on_log_event(events.next().await);
                }
            });
        }
        apply::apply(&shard, setup.changes, found).await;
        replication::start(&shard);
        shard.env.spawn(Priority::Background, Moves::run(shard.clone()));
        shard.env.spawn(Priority::Data, Quotas::settle_forever(shard.clone()));
        shard.env.spawn(Priority::Control, shard.clone().receive_forever(setup.inbox));
        shard.env.spawn(Priority::Data, shard.clone().post_forever());
        shard.env.spawn(Priority::Data, Subscriptions::run(shard.clone()));
        Ok(shard)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// The newest image that this shard has heard of. Requests are routed by the view, which follows it.
    pub fn cluster(&self) -> Ref<'_, Image> {
        self.partitions.cluster()
    }

    /// The settings under that image's dynamic ones.
    pub fn live(&self) -> Ref<'_, Arc<BrokerConfig>> {
        self.live_config.borrow()
    }

    pub fn fit_caches(&self, memory: MemoryUse) {
        self.dirs.stores().iter().for_each(|store| store.reader.fit_caches(memory));
    }

    /// Gives a reason to exit.
    pub async fn failed(&self) -> DiskFailure {
        self.dirs.failed(&self.config).await
    }

    /// Takes no more appends, and leaves every store cleanly stopped.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.partitions.close();
        join_all(self.dirs.stores().iter().map(Store::close)).await.into_iter().collect()
    }
}
