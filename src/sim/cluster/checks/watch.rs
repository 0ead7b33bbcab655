//! Tasks inside each process that look at its voter and its replicas while it runs.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Audit;
use crate::controller::quorum::Quorum;
use crate::env::Clock;
use crate::metadata::{Image, Partition};
use crate::shard::{Inspected, Shard};
use crate::sim::executor::Sim;
use crate::storage::ReadLimit;
use crate::types::codec::Codec;
use crate::types::{NodeId, Offset, PartitionId};

const LOOK_INTERVAL: Duration = Duration::from_millis(60);

pub async fn watch_voter(audit: Rc<Audit>, node: NodeId, quorum: Rc<Quorum<Sim>>) {
    let (state, mut seen) = (|| (quorum.applied(), quorum.active_term()), (0, None));
    loop {
        quorum.changed().until(|| state() != seen || quorum.failure().is_some()).await;
        if let Some(why) = quorum.failure() {
            return audit.note_failure(node, why);
        }
        seen = state();
        audit.see_voter(node, seen, quorum.image());
    }
}

pub async fn watch_replicas(audit: Rc<Audit>, shards: Vec<Rc<Shard<Sim>>>) {
    let (first, mut read_to) = (&shards[0], BTreeMap::new());
    let (node, witness) = (first.config.node_id, format!("node {}", first.config.node_id.0));
    loop {
        let image = first.view().image.clone();
        for id in image.partitions_on(node).filter(|id| audit.ledger.borrow().knows(id.topic)) {
            let Some((shard, replica)) = shards.iter().find_map(|shard| Some((shard, shard.replica(id)?))) else {
                continue;
            };
            let Some(state) = shard.cluster().partition(id).cloned() else { continue };
            audit.see_replica((node, shard.broker_epoch), id, state, &replica);

            let (Inspected { store, log, high_watermark, .. }, next) = (replica, read_to.entry(id).or_default());
            let from = high_watermark.min(*next).max(log.start_offset());
            let limit = ReadLimit { below: high_watermark, max_bytes: usize::MAX, at_least_one: true };
            if from < high_watermark
                && let Ok(batches) = store.reader.read(&log, from, limit).await
                && !audit.ledger.borrow_mut().of(id).may_lose
            {
                *next = audit.ledger.borrow_mut().of(id).read(&witness, from, &batches.into_bytes());
            }
        }
        first.env.sleep(LOOK_INTERVAL).await;
    }
}

impl Audit {
    fn see_voter(&self, node: NodeId, (index, active_term): (u64, Option<u64>), image: Image) {
        let (incarnation, digest) = (image.identity.incarnation, crc32c::crc32c(&image.to_records().to_bytes()));
        let known = *self.digests.borrow_mut().entry((incarnation, index)).or_insert(digest);
        assert!(known == digest, "voter {} has other metadata at index {index} than another had", node.0);
        if let Some(term) = active_term {
            let first = *self.controllers.borrow_mut().entry((incarnation, term)).or_insert(node);
            assert!(first == node, "two leaders: nodes {} and {} both control term {term}", first.0, node.0);
        }
        if index > self.newest.borrow().0 {
            image.topics().for_each(|topic| self.ledger.borrow_mut().meet(topic));
            self.newest.replace((index, image));
            self.judge_shortfalls();
        }
    }

    fn see_replica(&self, run: (NodeId, i64), id: PartitionId, state: Partition, replica: &Inspected<Sim>) {
        let (mut ledger, mut states) = (self.ledger.borrow_mut(), self.states.borrow_mut());
        let (history, newest) = (ledger.of(id), states.entry(id).or_insert_with(|| state.clone()));
        for state in [Some(&state), self.newest.borrow().1.partition(id)].into_iter().flatten() {
            if state.epoch > newest.epoch {
                *newest = state.clone();
            }
        }
        let mut high_watermarks = self.high_watermarks.borrow_mut();
        let committed: &mut Offset = high_watermarks.entry(id).or_default();
        if let Some(epoch) = replica.leads {
            let first = *self.leaders.borrow_mut().entry((id, epoch)).or_insert(run);
            assert!(first == run, "two leaders: {first:?} and {run:?} both lead {history} in epoch {}", epoch.0);
            *committed = replica.high_watermark.max(*committed);
        }
        let (node, held) = (run.0, replica.log.held_offset());
        let may_be_elected = newest.counts_on(node) && self.excused.get() != Some(node);
        assert!(
            held >= history.kept_of(*committed) || !may_be_elected || !replica.log.is_readable() || history.may_lose,
            "electable: node {} has {history} only up to {held} of {committed}, in {newest:?}",
            node.0
        );
    }
}
