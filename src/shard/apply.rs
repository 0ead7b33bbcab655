//! Brings a shard up to date with the metadata: opens, updates and drops its partitions, and then shows the new view.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::mailbox::{Message, ReplyTo};
use super::moves::Move;
use super::partitions::PARTITIONS_PER_TURN;
use super::{Change, Shard, View};
use crate::config::BrokerConfig;
use crate::env::{Env, Priority, Promise};
use crate::metadata::{self, Image};
use crate::replica::{Opening, Partition};
use crate::storage::recovery::{RecoveredLog, Wanted};
use crate::storage::{Log, Store};
use crate::types::{ErrorCode, PartitionId};

const DELETIONS_AT_ONCE: usize = 16;

/// A log as recovery found it, and where.
type Found<E> = (Rc<Store<E>>, RecoveredLog);

/// No shard routes by the new view until all have applied their changes.
pub struct Apply(pub Vec<Change>);

impl Message for Apply {
    type Reply = ();

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.answer_later(Priority::Control, to, async |shard| apply(shard, self.0, BTreeMap::new()).await);
    }
}

pub struct Publish(pub Arc<View>);

impl Message for Publish {
    type Reply = ();

    fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: ReplyTo<Self::Reply>) {
        shard.view.replace(self.0);
        shard.quotas.set_image(shard.view().image.clone());
        shard.view_changed.notify();
        shard.replication.followers.on_metadata(shard);
        shard.coordinators.show_view(shard);
        shard.reply(to, ());
    }
}

pub async fn apply<E: Env>(shard: &Rc<Shard<E>>, changes: Vec<Change>, mut found: BTreeMap<PartitionId, Found<E>>) {
    let mut dropped = Vec::new();
    for (count, change) in (1..).zip(changes) {
        match change {
            Change::Cluster(image, config) => set_cluster(shard, *image, config),
            Change::Open(wanted, state) => {
                let found = found.remove(&wanted.id);
                for store in shard.dirs.stores() {
                    store.until_free(wanted.id).await;
                }
                open(shard, wanted, state, found);
            }
            Change::Update(id, state) => {
                shard.update(id, |partition, cx| {
                    if state.leader == Some(shard.config.node_id) {
                        shard.reporter.count_isr_change(&partition.state().isr, &state.isr);
                    }
                    partition.on_metadata(state, cx);
                });
            }
            Change::Configure(id, config) => _ = shard.update(id, |partition, cx| partition.on_config(config, cx)),
            Change::Drop(id) => dropped.extend(close(shard, id, true)),
            Change::Leave(id) => dropped.extend(close(shard, id, false)),
        }
        if count % PARTITIONS_PER_TURN == 0 {
            shard.env.yield_now().await;
        }
    }
    let delete = async |(count, dropped): (usize, Dropped<E>)| {
        dropped.delete(&shard.env).await;
        if count % PARTITIONS_PER_TURN < DELETIONS_AT_ONCE {
            shard.env.yield_now().await;
        }
    };
    stream::iter(dropped).enumerate().for_each_concurrent(DELETIONS_AT_ONCE, delete).await;
    shard.dirs.note_progress();
}

fn set_cluster<E: Env>(shard: &Rc<Shard<E>>, image: Image, config: Arc<BrokerConfig>) {
    shard.dirs.stores().iter().for_each(|store| store.set_level(image.level));
    shard.partitions.set_cluster(image, &config);
    let (before, after) = (&shard.live_config.replace(config.clone()).live, &config.live);
    if (before.cleaner, before.producer_id_expiration_ms) != (after.cleaner, after.producer_id_expiration_ms) {
        let cleaner = after.cleaner.shared_by(shard.shard_count() * config.log_dirs.len());
        shard.dirs.stores().iter().for_each(|store| store.retune(cleaner, after.producer_id_expiration_ms));
    }
    if before.follower_rate != after.follower_rate {
        shard.partitions.ids().into_iter().for_each(|id| _ = shard.update(id, Partition::review_subscription));
    }
}

fn open<E: Env>(shard: &Rc<Shard<E>>, wanted: Wanted, state: metadata::Partition, found: Option<Found<E>>) {
    let (Wanted { id, topic, config, .. }, is_new, dirs) = (wanted, found.is_none(), &shard.dirs);
    let new = || (dirs.emptiest(shard.id, &shard.live()).clone(), RecoveredLog::default());
    let (store, found) = found.unwrap_or_else(new);
    let log = store.open(id, &topic, config, found);
    if is_new && dirs.stores().len() + dirs.offline().len() > 1 {
        store.announce(&log, state.epoch);
    }
    let last_run = shard.replication.restore.last_run();
    let opening = Opening { node: shard.config.node_id, topic: &topic, is_new, last_run };
    shard.partitions.insert(Partition::new(store, log, state, opening));
    shard.update(id, Partition::review_role);
}

/// What is left on the disk of a partition that has been closed.
struct Dropped<E: Env> {
    store: Rc<Store<E>>,
    log: Rc<Log>,
    moving: Option<Rc<Move<E>>>,
    /// Its topic is, and not only this replica.
    is_deleted: bool,
}

fn close<E: Env>(shard: &Rc<Shard<E>>, id: PartitionId, is_deleted: bool) -> Option<Dropped<E>> {
    let code = if is_deleted { ErrorCode::UnknownTopicOrPartition } else { ErrorCode::NotLeaderOrFollower };
    shard.update(id, |partition, cx| partition.end_role(code, cx));
    shard.subscriptions.on_dropped(id);
    let (partition, moving) = (shard.partitions.remove(id)?, shard.moves.remove(id));
    Some(Dropped { store: partition.store().clone(), log: partition.log().clone(), moving, is_deleted })
}

impl<E: Env> Dropped<E> {
    async fn delete(self, env: &E) {
        let (done, store) = (Rc::new(Promise::default()), self.store.clone());
        let keeper = done.clone();
        env.spawn(Priority::Control, async move {
            if let Some(moving) = self.moving {
                moving.abandon().await;
            }
            if self.is_deleted {
                self.store.delete(&self.log).await
            } else {
                self.store.remove(&self.log).await
            }
            keeper.keep(());
        });
        // One disk that hangs must not keep the metadata from all the broker's partitions.
        futures_lite::future::or(async { _ = done.wait().await }, store.until_stuck()).await;
    }
}
