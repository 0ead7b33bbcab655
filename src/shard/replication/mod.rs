//! A shard's part in replication. It has one link to each shard that leads partitions it follows, so batches go from
//! the core that owns them to the core that owns their copy, through no mailbox.

mod disputes;
mod feed;
mod following;
mod leading;
mod pacing;
mod repairing;
mod reports;
mod roles;
mod set_aside;
mod tap;
mod upstream;
mod watchdog;

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use slab::Slab;

pub use self::disputes::Continuity;
use self::feed::Feed;
pub use self::following::Following;
pub use self::leading::Leading;
use self::repairing::Repairs;
use self::reports::Reports;
use self::set_aside::SetAside;
use self::upstream::Upstream;
use super::Shard;
use crate::config::BrokerConfig;
use crate::env::{Env, Priority, Signal};
use crate::metadata::Image;
use crate::storage::Log;
use crate::types::{NodeId, Offset, PartitionId, ShardId};

#[derive(Default)]
pub struct Replication {
    /// Ahead of the shard's view while a change is being applied.
    cluster: RefCell<Image>,
    feeds: RefCell<Slab<Rc<Feed>>>,
    upstreams: RefCell<BTreeMap<(NodeId, ShardId), Rc<Upstream>>>,
    subscriptions_made: Cell<u32>,
    /// Copied batches, oldest first, until they are synced: their log, their end and their size.
    unsynced: RefCell<VecDeque<(Rc<Log>, Offset, usize)>>,
    unsynced_bytes: Cell<usize>,
    synced: Signal,
    /// The led partitions that wait for something. No other is ever looked at on a timer.
    timed: RefCell<Vec<PartitionId>>,
    timing: Signal,
    reports: Reports,
    repairs: Repairs,
    pub continuity: Arc<Continuity>,
    pub set_aside: SetAside,
}

impl Replication {
    pub fn new(continuity: Arc<Continuity>) -> Self {
        Self { continuity, ..Self::default() }
    }

    pub fn on_log_change(&self) {
        self.synced.notify();
    }

    pub fn forget(&self, id: PartitionId) {
        self.reports.forget(id);
    }

    pub async fn until_synced(&self, log: &Log) {
        self.synced.until(|| log.durable_offset() >= log.next_offset() || !log.makes_progress()).await;
    }

    fn note_copied(&self, log: Rc<Log>, bytes: usize) {
        let end = log.next_offset();
        self.continuity.note_write();
        self.unsynced.borrow_mut().push_back((log, end, bytes));
        self.unsynced_bytes.update(|total| total + bytes);
    }

    /// While this waits no link is read, which holds the leaders back.
    async fn until_unsynced_below(&self, limit: usize) {
        let is_settled = |(log, end, _): &mut (Rc<Log>, Offset, usize)| {
            log.durable_offset() >= log.next_offset().min(*end) || !log.makes_progress()
        };
        self.synced
            .until(|| {
                while let Some((.., bytes)) = self.unsynced.borrow_mut().pop_front_if(is_settled) {
                    self.unsynced_bytes.update(|total| total - bytes);
                }
                self.unsynced_bytes.get() < limit
            })
            .await;
    }
}

impl<E: Env> Shard<E> {
    pub(super) fn start_replication(self: &Rc<Self>) {
        self.env.spawn(Priority::Data, self.clone().keep_time_forever());
        self.env.spawn(Priority::Control, self.clone().report_forever());
        if self.id == ShardId(0) {
            self.env.spawn(Priority::Background, self.clone().sweep_set_aside_forever());
        }
    }

    /// The newest image that this shard has heard of. Requests are routed by the view, which follows it.
    pub fn cluster(&self) -> Ref<'_, Image> {
        self.replication.cluster.borrow()
    }

    /// The settings under that image's dynamic ones.
    pub fn live(&self) -> Ref<'_, Arc<BrokerConfig>> {
        self.live_config.borrow()
    }

    pub(super) fn meet_cluster(self: &Rc<Self>, image: Image, config: Arc<BrokerConfig>) {
        self.stores.borrow().iter().for_each(|store| store.set_level(image.level));
        let level = image.level;
        if self.replication.cluster.replace(image).level != level {
            self.partitions.borrow().owned.values().for_each(|partition| self.review_durability(partition));
        }
        let (before, after) = (&self.live_config.replace(config.clone()).live, &config.live);
        if (before.cleaner, before.producer_id_expiration_ms) != (after.cleaner, after.producer_id_expiration_ms) {
            let cleaner = after.cleaner.shared_by(self.shard_count() * config.log_dirs.len());
            self.stores.borrow().iter().for_each(|store| store.retune(cleaner, after.producer_id_expiration_ms));
        }
        if before.follower_rate != after.follower_rate {
            self.partitions.borrow_mut().owned.values_mut().for_each(|partition| self.review_subscription(partition));
        }
    }
}
