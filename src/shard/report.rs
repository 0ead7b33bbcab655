//! What a shard's partitions and stores show in the metrics, and whether they make the broker ready.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Shard;
use crate::env::Env;
use crate::metadata::Partition;
use crate::metrics::{Sheet, families};
use crate::replica;
use crate::types::NodeId;

#[derive(Default)]
pub struct Reporter {
    isr_shrinks: Cell<usize>,
    isr_expands: Cell<usize>,
    cache_hits: Cell<usize>,
    cache_misses: Cell<usize>,
    /// Once true it stays so: a replica that falls behind later is no reason to take the broker out of service.
    has_caught_up: Cell<bool>,
}

impl Reporter {
    pub fn count_isr_change(&self, before: &[NodeId], after: &[NodeId]) {
        let missing_from = |isr: &[NodeId], other: &[NodeId]| other.iter().filter(|&node| !isr.contains(node)).count();
        self.isr_shrinks.update(|count| count + missing_from(after, before));
        self.isr_expands.update(|count| count + missing_from(before, after));
    }

    pub fn count_reads(&self, is_hit: bool, is_miss: bool) {
        self.cache_hits.update(|count| count + usize::from(is_hit));
        self.cache_misses.update(|count| count + usize::from(is_miss));
    }
}

impl<E: Env> Shard<E> {
    /// Why the broker should get no clients, if anything says so.
    pub fn unreadiness(&self) -> Option<String> {
        let (view, node) = (self.view(), self.config.node_id);
        if !view.image.is_active(node) {
            return Some("it is fenced".to_owned());
        }
        let is_excused = |it: &Partition| it.leader.is_none() || it.is_adding(node) || it.offline.contains(&node);
        let ids = view.image.partitions_on(node).take_while(|_| !self.reporter.has_caught_up.get());
        let is_behind =
            ids.filter_map(|id| view.image.partition(id)).any(|it| !it.isr.contains(&node) && !is_excused(it));
        self.reporter.has_caught_up.set(!is_behind);
        is_behind.then(|| "some of its replicas are catching up".to_owned())
    }

    pub async fn report(&self, sheet: &mut Sheet) {
        let counts = &self.reporter;
        sheet.add(&families::ISR_CHANGES, ["shrink"], counts.isr_shrinks.get());
        sheet.add(&families::ISR_CHANGES, ["expand"], counts.isr_expands.get());
        sheet.add(&families::COORDINATOR_MEMORY, [], self.coordinators.memory_used());
        sheet.add(&families::READS, ["hit"], counts.cache_hits.get());
        sheet.add(&families::READS, ["miss"], counts.cache_misses.get());
        self.throttles.report(sheet);
        self.replication.set_aside.report(sheet);
        self.dirs.offline().iter().for_each(|dir| sheet.set(&families::LOG_DIR_FAILED, [&dir.to_string_lossy()], true));
        self.dirs.stores().iter().for_each(|store| store.report(sheet));
        report_partitions(self, sheet).await;
    }
}

async fn report_partitions<E: Env>(shard: &Shard<E>, sheet: &mut Sheet) {
    let limit = shard.live().live.partitions_with_series;
    let room = limit / shard.shard_count() + usize::from(shard.id.index() < limit % shard.shard_count());
    let (mut largest, mut bytes_by_dir) = (BinaryHeap::new(), BTreeMap::new());
    bytes_by_dir.extend(shard.dirs.stores().iter().map(|store| (store.root.clone(), 0)));
    let [mut replicas, mut offline, mut leaders, mut under_replicated, mut short] = [0_usize; 5];
    let count = |partition: &replica::Partition<E>| {
        let (log, state, bytes) = (partition.log(), partition.state(), partition.log().size());
        replicas += 1;
        offline += usize::from(!log.is_writable());
        if let Some(leader) = partition.leader() {
            leaders += 1;
            under_replicated += usize::from(state.isr.len() < state.replication_factor());
            short += usize::from(leader.lacks_replicas());
        }
        *bytes_by_dir.get_mut(&partition.store().root).expect("it is one of the stores") += bytes;
        largest.push(Reverse((bytes, log.id, log.start_offset(), log.committed_offset())));
        if largest.len() > room {
            largest.pop();
        }
    };
    shard.partitions.visit(count).await;
    sheet.add(&families::REPLICAS, [], replicas);
    sheet.add(&families::OFFLINE_REPLICAS, [], offline);
    sheet.add(&families::LEADERS, [], leaders);
    sheet.add(&families::UNDER_REPLICATED, [], under_replicated);
    sheet.add(&families::UNDER_MIN_ISR, [], short);
    sheet.add(&families::PARTITIONS_OMITTED, [], replicas - largest.len());
    bytes_by_dir.iter().for_each(|(dir, &bytes)| sheet.add(&families::LOG_BYTES, [&dir.to_string_lossy()], bytes));
    for (count, Reverse((bytes, id, start, committed))) in (1..).zip(largest) {
        let Some(topic) = shard.cluster().topic(id.topic).map(|topic| topic.name.clone()) else { continue };
        let labels = [&*topic, &id.index.to_string()];
        sheet.set(&families::PARTITION_BYTES, labels, bytes);
        sheet.set(&families::PARTITION_START, labels, start.0);
        sheet.set(&families::PARTITION_HIGH_WATERMARK, labels, committed.0);
        if count % 256 == 0 {
            shard.env.yield_now().await;
        }
    }
}
