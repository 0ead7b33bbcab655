//! What must hold once the faults have stopped.

use bytes::Bytes;

use crate::metadata::Partition;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::member::Member;
use crate::storage::ReadLimit;
use crate::types::{NodeId, Offset, PartitionId};

fn demand(holds: bool, objection: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(objection()) }
}

impl Cluster {
    /// Every node serves, every voter votes, and every replica is in sync.
    pub fn health(&self) -> Result<(), String> {
        for member in &self.members {
            demand(member.is_serving(), || format!("node {} does not serve", member.id.0))?;
        }
        self.quorum_health()?;
        let image = self.audit.image();
        for &broker in &self.shape.brokers {
            demand(image.is_active(NodeId(broker)), || format!("broker {broker} is not active"))?;
        }
        for topic in image.topics() {
            for (index, state) in topic.partitions.iter().enumerate() {
                let is_full = state.isr.len() == state.replicas.len() && state.moving.is_none();
                demand(is_full, || format!("{}-{index} is not in sync: {state:?}", topic.name))?;
            }
        }
        Ok(())
    }

    pub fn quorum_health(&self) -> Result<(), String> {
        let quorum = self.controller().and_then(|node| self.node(node).quorum()).ok_or("no controller is active")?;
        let status = quorum.status();
        let is_full = status.voters.len() == self.shape.voters.len() && status.learners.is_empty();
        demand(is_full, || format!("the roster is not full: {status:?}"))?;
        for voter in &status.voters {
            // A wiped voter's old self may still be listed, and look caught up.
            let own = self.node(voter.node.0).quorum().filter(|own| own.applied() == status.committed);
            let has_place = own.is_some_and(|own| own.votes()) && voter.matched >= status.committed;
            demand(has_place, || format!("voter {} is behind: {status:?}", voter.node.0))?;
        }
        Ok(())
    }

    pub async fn until_healthy(&self) {
        self.eventually(async || self.health()).await;
    }

    /// Waits for the cluster to come to rest, and compares every replica with the others and with the ledger.
    pub async fn check_all(&self) {
        let check = async || {
            self.health()?;
            self.audit.ledger.borrow_mut().settle();
            for topic in self.audit.image().topics() {
                for (id, state) in topic.partitions_with_ids() {
                    self.check_partition(id, state).await?;
                }
            }
            Ok(())
        };
        self.eventually(check).await;
        self.audit.transactions.borrow().check_against(&mut self.audit.ledger.borrow_mut());
    }

    async fn check_partition(&self, id: PartitionId, state: &Partition) -> Result<(), String> {
        let name = self.audit.ledger.borrow_mut().of(id).to_string();
        let mut copies = Vec::new();
        for node in &state.replicas {
            let copy = read_whole(self.node(node.0), id).await;
            copies.push((node.0, copy.map_err(|why| format!("{name} on node {}: {why}", node.0))?));
        }
        let bounds = Vec::from_iter(copies.iter().map(|(node, (start, end, _))| (*node, start.0, end.0)));
        // A coordinator writes by itself when a transaction times out.
        let is_still =
            |&(node, _, end): &_| self.node(node).replica(id).is_some_and(|it| it.log.next_offset().0 == end);
        demand(bounds.iter().all(is_still), || format!("{name} has grown while it was read"))?;
        let mut ledger = self.audit.ledger.borrow_mut();
        let history = ledger.of(id);
        let agree = bounds.iter().all(|&(_, start, end)| start >= history.trim_promised.0 && end == bounds[0].2);
        demand(agree, || format!("{name} was trimmed to {}, and has the bounds {bounds:?}", history.trim_promised))?;
        for (node, (start, _, batches)) in &copies {
            history.check_whole(&format_args!("node {node}"), *start, batches);
            let (first, (.., other)) = &copies[0];
            let is_same = batches.ends_with(other) || other.ends_with(batches);
            assert!(is_same || history.is_compacted, "changed: nodes {first} and {node} differ in {name}");
        }
        Ok(())
    }
}

/// A log's start, its end and its batches, once all are committed.
async fn read_whole(member: &Member, id: PartitionId) -> Result<(Offset, Offset, Bytes), String> {
    let replica = member.replica(id).ok_or("it is not open")?;
    let (log, start, end) = (&replica.log, replica.log.start_offset(), replica.log.next_offset());
    demand(replica.high_watermark == end, || format!("{} of {end} are committed", replica.high_watermark))?;
    demand(log.stable_offset() == end, || format!("a transaction is open since {}", log.stable_offset()))?;
    let (limit, mut from, mut all) =
        (ReadLimit { below: end, max_bytes: usize::MAX, at_least_one: true }, start, Vec::new());
    while from < end {
        let batches = replica.store.reader.read(log, from, limit).await.or(Err("it cannot be read"))?;
        from = batches.headers().last().ok_or_else(|| format!("a read at {from} gives nothing"))?.next_offset();
        all.extend(batches.into_pieces());
    }
    Ok((start, end, all.concat().into()))
}
