//! What `ack.durability=memory` may lose: only records that no replica which may be elected had synced when it died.

use std::collections::BTreeMap;

use super::Audit;
use crate::metadata::Topic;
use crate::types::{NodeId, Offset, PartitionId};

/// A replica that has died with more acknowledged than synced, and has not been back in the ISR since.
#[derive(Clone, Copy)]
pub struct Shortfall {
    broker_epoch: i64,
    synced: Offset,
}

pub type Shortfalls = BTreeMap<PartitionId, BTreeMap<NodeId, Shortfall>>;

impl Audit {
    pub fn note_shortfall(&self, id: PartitionId, node: NodeId, synced: Offset, is_default: bool) {
        let image = self.image();
        let name = &image.topic(id.topic).expect("the image has the partition").name;
        let is_set = is_default || self.ledger.borrow_mut().of(id).has_asked_for_memory;
        let is_allowed = is_set && !Topic::is_internal(name);
        assert!(is_allowed, "unsynced: node {} has acknowledged {name}-{} from memory", node.0, id.index);

        let broker_epoch = image.brokers[&node].epoch;
        let mut shortfalls = self.shortfalls.borrow_mut();
        let known = shortfalls.entry(id).or_default().entry(node).or_insert(Shortfall { broker_epoch, synced });
        *known = Shortfall { broker_epoch, synced: synced.min(known.synced) };
        drop(shortfalls);
        self.judge_shortfalls();
    }

    /// After each death and each change of the metadata.
    pub(super) fn judge_shortfalls(&self) {
        let image = self.image();
        self.shortfalls.borrow_mut().retain(|&id, short| {
            let Some(state) = image.partition(id) else { return false };
            let electable = state.isr.iter().chain(&state.eligible).chain(&state.last_eligible);
            let synced: Option<Vec<_>> = electable.map(|node| Some(short.get(node)?.synced)).collect();
            if let Some(most) = synced.into_iter().flatten().max() {
                self.ledger.borrow_mut().of(id).forfeit(most);
            }
            short.retain(|node, it| !state.isr.contains(node) || image.brokers[node].epoch == it.broker_epoch);
            !short.is_empty()
        });
    }
}
