//! One core's share of the broker: its partitions, its view of the cluster and its mailbox.

mod access;
mod accounts;
mod appends;
mod control;
mod coordinators;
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
use self::accounts::Accounts;
pub use self::accounts::{Account, MAX_NAME_BYTES};
pub use self::appends::{Append, Deferred};
use self::control::Control;
use self::coordinators::Coordinators;
use self::groups::Unconfirmed;
pub use self::mailbox::Mail;
use self::mailbox::{Mailbox, ReplyTo};
pub use self::messages::{
    Fetched, Found, Isolation, OffsetQuery, PartitionRead, Read, Reader, Redirect, Reply, Request, TrimPoint, Wanted,
};
use self::meters::Meters;
use self::partitions::Partitions;
use self::relocation::Relocations;
pub use self::relocation::{LogDir, Placed};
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
pub use self::view::{Change, Route, TopicView, View};
use crate::config::BrokerConfig;
use crate::coordinator::group::Groups;
use crate::coordinator::transaction::Transactions;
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

    /// Runs at once, so that requests take effect in the order in which they arrive.
    fn handle(self: &Rc<Self>, request: Request, to: ReplyTo) {
        match request {
            Request::Append(append) => self.append(append, to),
            Request::AwaitCommit(id, batch, deadline) => self.await_commit(id, batch, deadline, to),
            Request::Withdraw(id, turn) => {
                self.deferrals.borrow_mut().withdraw(id, turn);
                self.reply(to, Reply::Done);
            }
            Request::Mark(id, marker) => self.mark(id, marker, to),
            Request::Producers(ids) => {
                self.answer_later(Priority::Background, to, async |shard| {
                    Reply::Producers(shard.producers_of(ids).await)
                });
            }
            Request::Read(read) => self.read(read, to),
            Request::Look(look) => self.look(*look, to),
            Request::FindOffsets(queries) => {
                self.answer_later(Priority::Data, to, async |shard| Reply::Offsets(shard.find_offsets(queries).await));
            }
            Request::Trim(trims, wait) => {
                self.answer_later(Priority::Data, to, async move |shard| Reply::Trimmed(shard.trim(trims, wait).await));
            }
            Request::LogEnds(ids) => {
                self.reply(to, Reply::LogEnds(ids.iter().map(|&id| self.own_log_end(id)).collect()))
            }
            Request::Group(id, request) => self.coordinate::<Groups>(id, &request, to),
            Request::CommitInTransaction(commit) => self.commit_in_transaction(commit.0, commit.1, to),
            Request::Transaction(id, request) => self.coordinate::<Transactions>(id, &request, to),
            Request::Inspect(id) => self.reply(to, Reply::Replica(self.inspect(id))),
            Request::LogDirs => {
                self.answer_later(Priority::Background, to, async |shard| Reply::LogDirs(shard.log_dirs().await))
            }
            Request::Relocate(moves) => self.answer_later(Priority::Background, to, async |shard| {
                let mut results = Vec::new();
                for (id, dir) in moves {
                    results.push(shard.begin_relocation(id, &dir).await);
                }
                Reply::Relocated(results)
            }),
            Request::Clients => self.reply(to, Reply::Clients(self.clients())),
            Request::Draw(throttle, rate, bytes) => self.reply(to, Reply::Wait(self.grant(throttle, rate, bytes))),
            Request::Settle(spendings) => self.reply(to, Reply::Balances(self.settle_tabs(spendings))),
            Request::Command(command) => self.control.queue(command, to),
            Request::Apply(changes) => self.answer_later(Priority::Control, to, async |shard| {
                shard.apply(changes, BTreeMap::new()).await;
                Reply::Done
            }),
            Request::Publish(view) => {
                self.view.replace(view);
                self.views_shown.update(|count| count + 1);
                self.view_changed.notify();
                self.review_feeds();
                self.show_view_to_coordinators();
                self.reply(to, Reply::Done);
            }
        }
    }

    fn answer_later(
        self: &Rc<Self>,
        priority: Priority,
        to: ReplyTo,
        work: impl AsyncFnOnce(&Rc<Self>) -> Reply + 'static,
    ) {
        let shard = self.clone();
        self.env.spawn(priority, async move {
            let reply = work(&shard).await;
            shard.reply(to, reply);
        });
    }
}
