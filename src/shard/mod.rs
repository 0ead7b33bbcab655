//! One core's share of the broker: its partitions, its view of the cluster and its mailbox.

mod access;
mod appends;
mod control;
mod coordinators;
mod envelope;
mod failure;
pub mod inbox;
mod lag;
mod mailbox;
mod markers;
mod messages;
mod offsets;
mod partitions;
mod peers;
mod quotas;
mod reads;
mod relocation;
mod replication;
mod report;
mod subscriptions;
mod tickets;
mod transactions;
mod trim;
mod view;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

#[cfg(test)]
pub use self::access::Inspected;
pub use self::access::{Inspect, ListProducers};
pub use self::appends::{Append, AppendReply, AwaitCommit, Deferred, Withdraw};
use self::control::Control;
use self::coordinators::Coordinators;
pub use self::coordinators::{CommitInTransaction, Coordinate};
use self::mailbox::Mailbox;
pub use self::mailbox::{Mail, Message};
pub use self::markers::Mark;
pub use self::messages::{Fetched, Found, Isolation, OffsetQuery, PartitionRead, Read, Reader, Redirect, Wanted};
pub use self::offsets::FindOffsets;
use self::partitions::Partitions;
pub use self::quotas::{Account, ListClients, MAX_NAME_BYTES};
use self::quotas::{Accounts, Quotas, Throttles};
use self::relocation::Relocations;
pub use self::relocation::{ListLogDirs, LogDir, Placed, Relocate};
pub use self::replication::Continuity;
use self::replication::Replication;
use self::report::Tally;
use self::subscriptions::Subscriptions;
pub use self::subscriptions::{News, Seen, Slot, Subscriber};
pub use self::tickets::Ticket;
pub use self::transactions::Verification;
use self::transactions::{LeaderChannel, Verifier};
#[cfg(any(test, fuzzing))]
pub use self::transactions::{LeaderRequest, LeaderResponse};
pub use self::trim::{Trim, TrimPoint};
pub use self::view::{Change, Route, TopicView, View};
use crate::config::BrokerConfig;
use crate::env::{Env, Priority, Signal};
use crate::replica::Deferrals;
use crate::storage::recovery::Recovered;
use crate::storage::{StorageError, Store, Tuning};
use crate::types::ShardId;

/// All that a shard starts from.
pub struct Seed {
    pub id: ShardId,
    pub config: Arc<BrokerConfig>,
    pub tuning: Tuning,
    /// Of this run's registration.
    pub broker_epoch: i64,
    pub continuity: Arc<Continuity>,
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
    stores: RefCell<Vec<Rc<Store<E>>>>,
    partitions: RefCell<Partitions<E>>,
    subscriptions: Subscriptions,
    deferrals: RefCell<Deferrals>,
    /// Of batches whose transaction's coordinator is slow to confirm them.
    stalled_bytes: Cell<usize>,
    replication: Replication,
    coordinators: Coordinators<E>,
    verifier: Verifier,
    leader_channel: LeaderChannel,
    control: Control,
    offline_dirs: Vec<PathBuf>,
    relocations: Relocations,
    pub accounts: Accounts,
    pub quotas: Quotas<E>,
    throttles: Throttles,
    tally: Tally,
    /// The stores are taking their last checkpoint.
    closing: Cell<bool>,
}

impl<E: Env> Shard<E> {
    pub async fn start(env: E, seed: Seed) -> Result<Rc<Self>, StorageError> {
        let shard = Rc::new(Self {
            id: seed.id,
            quotas: Quotas::new(env.clone(), &seed.config, seed.view.image.clone(), seed.id, seed.peers.len()),
            coordinators: Coordinators::new(seed.config.shard_memory()),
            env,
            live_config: RefCell::new(seed.config.clone()),
            config: seed.config,
            broker_epoch: seed.broker_epoch,
            view: RefCell::new(seed.view),
            view_changed: Signal::default(),
            mailbox: Mailbox::new(seed.peers),
            stores: RefCell::default(),
            partitions: RefCell::default(),
            subscriptions: Subscriptions::default(),
            deferrals: RefCell::default(),
            stalled_bytes: Cell::new(0),
            replication: Replication::new(seed.continuity),
            verifier: Verifier::default(),
            leader_channel: LeaderChannel::default(),
            control: Control::default(),
            offline_dirs: seed.offline_dirs,
            relocations: Relocations::default(),
            accounts: Accounts::default(),
            throttles: Throttles::default(),
            tally: Tally::default(),
            closing: Cell::new(false),
        });
        let mut found = BTreeMap::new();
        for Recovered { handover, logs } in seed.recovered {
            let (store, mut events) = Store::start(shard.env.clone(), handover, seed.tuning.clone()).await?;
            let owner = shard.clone();
            shard.env.spawn(Priority::Data, async move {
                loop {
                    owner.on_log_event(events.next().await);
                }
            });
            found.extend(logs.into_iter().map(|(id, log)| (id, (store.clone(), log))));
            shard.stores.borrow_mut().push(store);
        }
        shard.apply(seed.changes, found).await;
        shard.start_replication();
        shard.start_relocations();
        shard.env.spawn(Priority::Data, Quotas::settle_forever(shard.clone()));
        shard.env.spawn(Priority::Control, shard.clone().receive_forever(seed.inbox));
        shard.env.spawn(Priority::Data, shard.clone().post_forever());
        shard.env.spawn(Priority::Data, shard.clone().answer_subscribers_forever());
        Ok(shard)
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Takes no more appends, and leaves every store cleanly stopped.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.closing.set(true);
        let stores = self.stores.borrow().clone();
        join_all(stores.iter().map(Store::close)).await.into_iter().collect()
    }
}
