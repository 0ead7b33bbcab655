//! The writers.

use kafka_protocol::messages::InitProducerIdRequest;

use super::{Batch, Load};
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::Entry;
use crate::sim::cluster::client::Client;
use crate::types::{ErrorCode, PartitionId};

/// A few are large enough to skip the journal.
fn some_entries(cluster: &Cluster) -> Vec<Entry> {
    let (count, bytes) = (1 + cluster.below(3), cluster.pick(&[0, 100, 100, 600, 600, 3200]));
    (0..count).map(|_| cluster.new_entry(bytes / count)).collect()
}

/// An idempotent producer with acks=all, which sends each batch until it is acknowledged.
pub async fn produce(load: &Load, mut client: Client, id: PartitionId) {
    while produce_under_one_id(load, &mut client, id).await.is_err() {}
}

async fn produce_under_one_id(load: &Load, client: &mut Client, id: PartitionId) -> Result<(), ErrorCode> {
    let cluster = &load.cluster;
    let producer = loop {
        match client.call_any(InitProducerIdRequest::default().with_transactional_id(None)).await {
            Ok(granted) if granted.error_code == 0 => break granted.producer_id.0,
            _ => client.back_off().await,
        }
    };
    let (is_compacted, mut sequence) = (cluster.audit.ledger.borrow_mut().of(id).is_compacted, 0);
    loop {
        let is_last = !load.goes_on().await;
        // A partition takes any sequence from a producer that it does not know, and compaction keeps one batch of it.
        let in_flight = if sequence == 0 || is_compacted { 1 } else { cluster.pick(&[1, 1, 2, 5]) };
        let next_batch = |_| {
            let mut entries = some_entries(cluster);
            entries[0].value.take_if(|_| cluster.one_in(5));
            let builder = BatchBuilder::new().producer(producer, 0, sequence);
            sequence += entries.len() as i32;
            Batch::new(cluster, entries, builder)
        };
        deliver(load, client, id, (0..in_flight).map(next_batch).collect()).await?;
        if is_last || load.is_deleted(id) {
            return Ok(());
        }
    }
}

/// Fails if the partition has lost earlier batches, as it may have, and so cannot take these.
async fn deliver(load: &Load, client: &mut Client, id: PartitionId, mut batches: Vec<Batch>) -> Result<(), ErrorCode> {
    while !load.is_deleted(id) {
        if let Ok(leader) = client.leader(id).await {
            let answers = client.produce(leader.node, id, -1, &batches).await;
            if answers.first() == Some(&Err(ErrorCode::OutOfOrderSequenceNumber)) && load.has_forfeited(id) {
                return Err(ErrorCode::OutOfOrderSequenceNumber);
            }
            for base in answers.into_iter().map_while(Result::ok) {
                load.trimmable.borrow_mut().insert(id, base);
                batches.remove(0);
            }
        }
        if batches.is_empty() {
            break;
        }
        load.cluster.count("produce retried");
        client.back_off().await;
    }
    Ok(())
}

/// A writer with acks=1 that never retries. A deposed leader takes its batches, so they make logs diverge.
pub async fn write_without_retries(load: &Load, mut client: Client, id: PartitionId) {
    while load.goes_on().await && !load.is_deleted(id) {
        let batch = Batch::new(&load.cluster, some_entries(&load.cluster), BatchBuilder::new());
        let Ok(leader) = client.leader(id).await else { continue };
        if !matches!(client.produce(leader.node, id, 1, &[batch]).await[..], [Ok(_)]) {
            client.back_off().await;
        }
    }
}
