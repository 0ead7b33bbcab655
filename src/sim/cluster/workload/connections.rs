//! Clients that are hard on a connection, and on the memory that connections share.

use std::future::poll_fn;
use std::io::IoSlice;
use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::messages::{ListOffsetsRequest, ProduceRequest};

use super::requests::list_offsets_request;
use super::{Batch, Load, PLAIN, produce_request};
use crate::env::{Stream, timeout};
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::client::{Client, Route, verdict};
use crate::sim::cluster::shape::{BROKER_PORT, host_of};
use crate::types::{Offset, PartitionId};

/// A request of this size needs the budget's leave.
const LARGE_BYTES: usize = 40 << 10;
/// No request has this tagged field, so it makes one larger and changes nothing else.
const PADDING_TAG: i32 = 9999;

/// Sends produces and ListOffsets without waiting for answers. They must take effect in that order.
pub async fn pipeline(load: &Load, mut client: Client, id: PartitionId) {
    while load.goes_on().await {
        let Ok(leader) = client.leader(id).await else { continue };
        if !send_at_once(load, &mut client, leader, id).await {
            client.back_off().await;
        }
    }
}

/// Says whether all succeeded.
async fn send_at_once(load: &Load, client: &mut Client, leader: Route, id: PartitionId) -> bool {
    let cluster = &load.cluster;
    let batch = || Batch::new(cluster, vec![cluster.new_entry(20)], BatchBuilder::new());
    // `None` stands for ListOffsets.
    let batches = Vec::from_iter((0..cluster.pick(&[2, 4, 12])).map(|_| (!cluster.one_in(4)).then(batch)));
    let padding = || cluster.one_in(5).then(|| (PADDING_TAG, vec![0; LARGE_BYTES].into())).into_iter().collect();
    let (mut end, mut succeeded) = (Offset(0), 0);
    let exchange = client.exchange(leader.node, async |connection| {
        let versions = (connection.version::<ProduceRequest>()?, connection.version::<ListOffsetsRequest>()?);
        for batch in &batches {
            if let Some(batch) = batch {
                let request = produce_request(id, -1, batch).with_unknown_tagged_fields(padding());
                connection.send(versions.0, &request).await?;
            } else {
                let request = list_offsets_request(leader, PLAIN, id.index, -1).with_unknown_tagged_fields(padding());
                connection.send(versions.1, &request).await?;
            }
        }
        for batch in &batches {
            let (code, offset) = if batch.is_some() {
                let answer =
                    &connection.receive::<ProduceRequest>(versions.0).await?.responses[0].partition_responses[0];
                (answer.error_code, Offset(answer.base_offset))
            } else {
                let answer = &connection.receive::<ListOffsetsRequest>(versions.1).await?.topics[0].partitions[0];
                (answer.error_code, Offset(answer.offset))
            };
            let (Ok(()), mut ledger) = (verdict(code), cluster.audit.ledger.borrow_mut()) else { continue };
            let history = ledger.of(id);
            assert!(offset >= history.kept_of(end), "overtaken: a request finds {history} at {offset}, not at {end}");
            batch.iter().for_each(|batch| history.record(&"an acknowledgement", offset, batch.entries[0].clone()));
            (end, succeeded) = (offset + i64::from(batch.is_some()), succeeded + 1);
            cluster.count("pipelined request answered");
        }
        Ok(())
    });
    exchange.await;
    succeeded == batches.len()
}

/// Again and again, leaves more of unfinished requests with a broker than its connections may hold.
pub async fn hoard_memory(load: Rc<Load>, _: Client) {
    let (cluster, sim) = (&load.cluster, load.cluster.sim());
    let start = [&(2 * LARGE_BYTES as i32).to_be_bytes()[..], &vec![0; LARGE_BYTES]].concat();
    while load.goes_on().await {
        let host = host_of(cluster.pick(&cluster.shape.brokers));
        let hoard = async |_| {
            let mut stream = cluster.world.net.connect(sim.process(), &host, BROKER_PORT).await.ok()?;
            let mut rest = &start[..];
            while !rest.is_empty() {
                rest = &rest[poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(rest)])).await.ok()?..];
            }
            std::future::pending::<Option<()>>().await
        };
        timeout(&sim, cluster.some_ms(300..2500), join_all((0..12).map(hoard))).await;
    }
}
