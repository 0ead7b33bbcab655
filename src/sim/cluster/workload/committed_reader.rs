//! A `read_committed` consumer of one partition. It drops aborted batches by the fetch's list, as clients do.

use std::collections::BTreeSet;

use super::{Load, fetch_request};
use crate::protocol::marker::Outcome;
use crate::sim::cluster::checks::{Role, records_in};
use crate::sim::cluster::client::Client;
use crate::types::{ErrorCode, Offset, PartitionId};

pub async fn read(load: &Load, mut client: Client, id: PartitionId) {
    let (cluster, mut position) = (&load.cluster, Offset(0));
    while load.goes_on().await {
        let from = if cluster.one_in(8) { Offset(0) } else { position };
        match client.read_committed(id, from).await {
            Ok(next) => position = next,
            Err(_) => client.back_off().await,
        }
    }
    let read_on = async || {
        let next = client.read_committed(id, position).await;
        if next.is_err() {
            client.back_off().await;
        }
        let from = std::mem::replace(&mut position, next.map_err(|code| code.to_string())?);
        (position == from).then_some(()).ok_or_else(|| "a reader finds no end".into())
    };
    cluster.eventually(read_on).await;
}

impl Client {
    /// Gives where the next read begins.
    pub async fn read_committed(&mut self, id: PartitionId, from: Offset) -> Result<Offset, ErrorCode> {
        let (cluster, leader) = (self.cluster.clone(), self.leader(id).await?);
        let request = fetch_request(id, from, |partition| {
            partition.current_leader_epoch = leader.epoch;
            partition.partition_max_bytes = cluster.pick(&[1, 1500, 1 << 20]);
        });
        let node = if cluster.one_in(4) { cluster.pick(&cluster.shape.brokers) } else { leader.node };
        let data = self.fetch(node, request.with_isolation_level(1)).await;
        if cluster.audit.ledger.borrow_mut().of(id).forfeited_from.is_some() {
            cluster.audit.transactions.borrow_mut().forget_reads(id);
            if matches!(data, Err(ErrorCode::OffsetOutOfRange)) {
                return Ok(Offset(0));
            }
        }
        let data = data?;
        let batches = data.records.unwrap_or_default();
        let to = cluster.audit.ledger.borrow_mut().of(id).read(&"a reader of commits", from, &batches);
        assert!(to == from || to.0 <= data.last_stable_offset, "a reader passes the last stable offset");

        let mut listed = data.aborted_transactions.unwrap_or_default().into_iter().peekable();
        let (mut aborting, mut kept) = (BTreeSet::new(), Vec::new());
        for (offset, entry) in records_in(&batches).flat_map(|(_, records)| records) {
            while let Some(aborted) = listed.next_if(|aborted| aborted.first_offset <= offset.0) {
                aborting.insert(aborted.producer_id.0);
            }
            match entry.role {
                Role::Ends(producer, Outcome::Abort) => _ = aborting.remove(&producer),
                Role::Ends(..) => {}
                Role::Within(producer) if aborting.contains(&producer) => cluster.count("aborted record skipped"),
                Role::Within(_) | Role::Plain => kept.push((offset, entry)),
            }
        }
        cluster.audit.transactions.borrow_mut().note_read(id, from, to, &kept);
        Ok(to)
    }
}
