//! The replicas that a shard owns, and what they may look at. Only `Shard::update` gives them events.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::quotas::portion_at;
use crate::config::BrokerConfig;
use crate::env::Env;
use crate::metadata::Image;
use crate::replica::{Context, Effect, Leader, Partition, PartitionRead, Reader, Redirect, Settings};
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, LeaderEpoch, PartitionId, ShardId};

pub const PARTITIONS_PER_TURN: usize = 512;

pub struct Partitions<E: Env> {
    env: E,
    owned: RefCell<FxHashMap<PartitionId, Partition<E>>>,
    /// Ahead of the shard's view while a change is being applied.
    cluster: RefCell<Image>,
    settings: RefCell<Settings>,
    is_closing: Cell<bool>,
}

fn settings(shard: ShardId, config: &BrokerConfig) -> Settings {
    Settings {
        node: config.node_id,
        shard,
        max_lag: config.cluster.replica_lag_time,
        slow_sync: config.cluster.slow_sync,
        reads_by_rack: config.cluster.reads_by_rack,
        leader_portion: config.live.leader_rate.map(portion_at),
        follower_portion: config.live.follower_rate.map(portion_at),
    }
}

impl<E: Env> Partitions<E> {
    pub fn new(env: E, shard: ShardId, config: &BrokerConfig) -> Self {
        let (owned, cluster, is_closing) = Default::default();
        Self { env, owned, cluster, settings: RefCell::new(settings(shard, config)), is_closing }
    }

    /// The partition is `None` if it is not here.
    #[inline]
    pub fn handle<R>(
        &self,
        id: PartitionId,
        effects: &mut Vec<Effect>,
        event: impl FnOnce(Option<&mut Partition<E>>, &mut Context<'_, E>) -> R,
    ) -> R {
        let (cluster, settings, is_closing) = (&*self.cluster(), &*self.settings.borrow(), self.is_closing());
        let mut cx = Context { clock: &self.env, cluster, settings, is_closing, effects };
        event(self.owned.borrow_mut().get_mut(&id), &mut cx)
    }

    pub fn insert(&self, partition: Partition<E>) {
        self.owned.borrow_mut().insert(partition.log().id, partition);
    }

    pub fn remove(&self, id: PartitionId) -> Option<Partition<E>> {
        self.owned.borrow_mut().remove(&id)
    }

    pub fn cluster(&self) -> Ref<'_, Image> {
        self.cluster.borrow()
    }

    pub fn set_cluster(&self, image: Image, config: &BrokerConfig) {
        self.cluster.replace(image);
        self.settings.replace_with(|before| settings(before.shard, config));
    }

    /// They take no more batches, since the stores are about to take their last checkpoint.
    pub fn close(&self) {
        self.is_closing.set(true);
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    pub fn ids(&self) -> Vec<PartitionId> {
        self.owned.borrow().keys().copied().collect()
    }

    /// Lets other tasks run between them, so it may miss one that is opened meanwhile.
    pub async fn visit(&self, mut visit: impl FnMut(&Partition<E>)) {
        for some in self.ids().chunks(PARTITIONS_PER_TURN) {
            some.iter().for_each(|&id| _ = self.with(id, &mut visit));
            self.env.yield_now().await;
        }
    }

    pub fn with<R>(&self, id: PartitionId, look: impl FnOnce(&Partition<E>) -> R) -> Option<R> {
        self.owned.borrow().get(&id).map(look)
    }

    /// For work that outlasts an event.
    pub fn log(&self, id: PartitionId) -> Option<(Rc<Store<E>>, Rc<Log>)> {
        self.with(id, |partition| (partition.store().clone(), partition.log().clone()))
    }

    /// Whether it is here and passes `test`.
    pub fn is(&self, id: PartitionId, test: impl FnOnce(&Partition<E>) -> bool) -> bool {
        self.with(id, test) == Some(true)
    }

    /// For a client, which may name the leader epoch that it believes in.
    pub fn with_readable<R>(
        &self,
        id: PartitionId,
        known: Option<LeaderEpoch>,
        look: impl FnOnce(&Partition<E>) -> Result<R, ErrorCode>,
    ) -> Result<R, ErrorCode> {
        self.with(id, |it| it.check_readable(known).and_then(|()| look(it))).ok_or(ErrorCode::NotLeaderOrFollower)?
    }

    pub fn with_leader<R>(&self, id: PartitionId, look: impl FnOnce(&Leader<E>) -> R) -> Result<R, ErrorCode> {
        self.with_readable(id, None, |partition| partition.leader().map(look).ok_or(ErrorCode::NotLeaderOrFollower))
    }

    /// For a fetch, which is also told if it must go elsewhere or back.
    pub fn with_fetchable<R>(
        &self,
        part: &PartitionRead,
        reader: &Reader,
        look: impl FnOnce(&Partition<E>, Option<Redirect>) -> Result<R, ErrorCode>,
    ) -> Result<R, ErrorCode> {
        self.with_readable(part.id, part.leader_epoch, |partition| {
            let redirect = partition.check_fetch(part, reader, self.settings.borrow().node, &self.cluster())?;
            look(partition, redirect)
        })
    }
}
