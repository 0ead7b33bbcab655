//! One core's share of the broker: its partitions, its view of the cluster and its mailbox.

mod access;
mod accounts;
mod appends;
mod control;
mod coordinators;
mod envelope;
mod failure;
mod groups;
pub mod inbox;
mod lag;
mod mailbox;
mod markers;
mod messages;
mod meters;
mod offsets;
mod partitions;
mod peers;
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
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_util::future::join_all;

#[cfg(test)]
pub use self::access::Inspected;
pub use self::access::{Inspect, ListProducers};
use self::accounts::Accounts;
pub use self::accounts::{Account, ListClients, MAX_NAME_BYTES};
pub use self::appends::{Append, AppendReply, AwaitCommit, Deferred, Withdraw};
use self::control::Control;
pub use self::coordinators::Coordinate;
use self::coordinators::Coordinators;
pub use self::groups::CommitInTransaction;
use self::groups::Unconfirmed;
use self::mailbox::Mailbox;
pub use self::mailbox::{Mail, Message};
pub use self::markers::Mark;
pub use self::messages::{Fetched, Found, Isolation, OffsetQuery, PartitionRead, Read, Reader, Redirect, Wanted};
use self::meters::Meters;
pub use self::offsets::FindOffsets;
use self::partitions::Partitions;
use self::relocation::Relocations;
pub use self::relocation::{ListLogDirs, LogDir, Placed, Relocate};
pub use self::replication::Continuity;
use self::replication::Replication;
use self::report::Tally;
use self::subscriptions::Subscriptions;
pub use self::subscriptions::{News, Seen, Slot, Subscriber};
pub use self::tickets::Ticket;
pub use self::transactions::Confirmation;
use self::transactions::Traffic;
#[cfg(any(test, fuzzing))]
pub use self::transactions::errands::{Errand, Verdict};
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
    views_shown: Cell<u64>,
    pub view_changed: Signal,
    mailbox: Mailbox,
    stores: RefCell<Vec<Rc<Store<E>>>>,
    partitions: RefCell<Partitions<E>>,
    subscriptions: Subscriptions,
    deferrals: RefCell<Deferrals>,
    /// Of batches whose transaction's coordinator is slow to confirm them.
    stalled_bytes: Cell<usize>,
    replication: Replication,
    coordinators: Coordinators,
    unconfirmed: Unconfirmed,
    traffic: Traffic,
    control: Control,
    offline_dirs: Vec<PathBuf>,
    relocations: Relocations,
    accounts: Accounts,
    meters: Meters,
    tally: Tally,
    /// The stores are taking their last checkpoint.
    closing: Cell<bool>,
}

impl<E: Env> Shard<E> {
    pub async fn start(env: E, seed: Seed) -> Result<Rc<Self>, StorageError> {
        let shard = Rc::new(Self {
            id: seed.id,
            env,
            live_config: RefCell::new(seed.config.clone()),
            config: seed.config,
            broker_epoch: seed.broker_epoch,
            view: RefCell::new(seed.view),
            views_shown: Cell::new(0),
            view_changed: Signal::default(),
            mailbox: Mailbox::new(seed.peers),
            stores: RefCell::default(),
            partitions: RefCell::default(),
            subscriptions: Subscriptions::default(),
            deferrals: RefCell::default(),
            stalled_bytes: Cell::new(0),
            replication: Replication::new(seed.continuity),
            coordinators: Coordinators::default(),
            unconfirmed: Unconfirmed::default(),
            traffic: Traffic::default(),
            control: Control::default(),
            offline_dirs: seed.offline_dirs,
            relocations: Relocations::default(),
            accounts: Accounts::default(),
            meters: Meters::default(),
            tally: Tally::default(),
            closing: Cell::new(false),
        });
        let mut found = BTreeMap::new();
        for Recovered { handover, logs } in seed.recovered {
            let owner: Weak<Self> = Rc::downgrade(&shard);
            let on_change = move |log: &_| owner.upgrade().into_iter().for_each(|shard| shard.on_log_change(log));
            let store = Store::start(shard.env.clone(), handover, seed.tuning.clone(), on_change).await?;
            found.extend(logs.into_iter().map(|(id, log)| (id, (store.clone(), log))));
            shard.stores.borrow_mut().push(store);
        }
        shard.apply(seed.changes, found).await;
        shard.start_replication();
        shard.start_relocations();
        shard.start_settling();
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
