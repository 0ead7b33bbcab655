//! What a shard's partitions and stores show in the metrics, and whether they make the broker ready.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Shard;
use super::partitions::Role;
use crate::env::Env;
use crate::metadata::Partition;
use crate::metrics::{Sheet, families};

#[derive(Default)]
pub struct Tally {
    pub isr_shrinks: Cell<usize>,
    pub isr_expands: Cell<usize>,
    pub cache_hits: Cell<usize>,
    pub cache_misses: Cell<usize>,
    /// Once true it stays so: a replica that falls behind later is no reason to take the broker out of service.
    has_caught_up: Cell<bool>,
}

impl<E: Env> Shard<E> {
    /// Why the broker should get no clients, if anything says so.
    pub fn unreadiness(&self) -> Option<String> {
        let (view, node) = (self.view(), self.config.node_id);
        if !view.image.is_active(node) {
            return Some("it is fenced".to_owned());
        }
        let is_excused = |it: &Partition| it.leader.is_none() || it.is_adding(node) || it.offline.contains(&node);
        let ids = view.image.partitions_on(node).take_while(|_| !self.tally.has_caught_up.get());
        let is_behind =
            ids.filter_map(|id| view.image.partition(id)).any(|it| !it.isr.contains(&node) && !is_excused(it));
        self.tally.has_caught_up.set(!is_behind);
        is_behind.then(|| "some of its replicas are catching up".to_owned())
    }

    pub async fn report(&self, sheet: &mut Sheet) {
        let tally = &self.tally;
        sheet.add(&families::ISR_CHANGES, ["shrink"], tally.isr_shrinks.get());
        sheet.add(&families::ISR_CHANGES, ["expand"], tally.isr_expands.get());
        sheet.add(&families::COORDINATOR_MEMORY, [], self.coordinators.memory_used());
        sheet.add(&families::READS, ["hit"], tally.cache_hits.get());
        sheet.add(&families::READS, ["miss"], tally.cache_misses.get());
        self.throttles.report(sheet);
        self.replication.set_aside.report(sheet);
        self.offline_dirs.iter().for_each(|dir| sheet.set(&families::LOG_DIR_FAILED, [&dir.to_string_lossy()], true));
        let stores = self.stores.borrow().clone();
        stores.iter().for_each(|store| store.report(sheet));
        self.report_partitions(sheet).await;
    }

    async fn report_partitions(&self, sheet: &mut Sheet) {
        let limit = self.live().live.partitions_with_series;
        let room = limit / self.shard_count() + usize::from(self.id.index() < limit % self.shard_count());
        let (mut largest, mut bytes_by_dir) = (BinaryHeap::new(), BTreeMap::new());
        bytes_by_dir.extend(self.stores.borrow().iter().map(|store| (store.root.clone(), 0)));
        let [mut replicas, mut offline, mut leaders, mut under_replicated, mut short] = [0_usize; 5];
        self.visit_partitions(|partition| {
            let (log, state, bytes) = (&partition.log, &partition.state, partition.log.size());
            replicas += 1;
            offline += usize::from(!log.is_writable());
            if let Role::Leading(leading) = &partition.role {
                leaders += 1;
                under_replicated += usize::from(state.isr.len() < state.replication_factor());
                short += usize::from(leading.leader.lacks_replicas());
            }
            *bytes_by_dir.get_mut(&partition.store.root).expect("it is one of the stores") += bytes;
            largest.push(Reverse((bytes, log.id, log.start_offset(), log.committed_offset())));
            if largest.len() > room {
                largest.pop();
            }
        })
        .await;
        sheet.add(&families::REPLICAS, [], replicas);
        sheet.add(&families::OFFLINE_REPLICAS, [], offline);
        sheet.add(&families::LEADERS, [], leaders);
        sheet.add(&families::UNDER_REPLICATED, [], under_replicated);
        sheet.add(&families::UNDER_MIN_ISR, [], short);
        sheet.add(&families::PARTITIONS_OMITTED, [], replicas - largest.len());
        bytes_by_dir.iter().for_each(|(dir, &bytes)| sheet.add(&families::LOG_BYTES, [&dir.to_string_lossy()], bytes));
        for (count, Reverse((bytes, id, start, committed))) in (1..).zip(largest) {
            let Some(topic) = self.cluster().topic(id.topic).map(|topic| topic.name.clone()) else { continue };
            let labels = [&*topic, &id.index.to_string()];
            sheet.set(&families::PARTITION_BYTES, labels, bytes);
            sheet.set(&families::PARTITION_START, labels, start.0);
            sheet.set(&families::PARTITION_HIGH_WATERMARK, labels, committed.0);
            if count % 256 == 0 {
                self.env.yield_now().await;
            }
        }
    }
}
