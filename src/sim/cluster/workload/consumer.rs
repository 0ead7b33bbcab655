//! A consumer of one partition, which also watches its latest offset.

use super::{BRIEF, Load, fetch_request};
use crate::sim::cluster::checks::records_in;
use crate::sim::cluster::client::{Client, Route};
use crate::types::{ErrorCode, Offset, PartitionId};

struct Consumer<'a> {
    load: &'a Load,
    client: Client,
    id: PartitionId,
    topic: &'a str,
    position: Offset,
    /// Of the record before `position`.
    last_epoch: i32,
    /// The highest offset that it has reached, or been told is the latest.
    latest: Offset,
}

pub async fn consume(load: &Load, client: Client, id: PartitionId, topic: &str) {
    let mut consumer = Consumer { load, client, id, topic, position: Offset(0), last_epoch: -1, latest: Offset(0) };
    while load.goes_on().await && !load.is_deleted(id) {
        if consumer.act().await.is_err() {
            consumer.client.back_off().await;
        }
    }
}

impl Consumer<'_> {
    async fn act(&mut self) -> Result<(), ErrorCode> {
        let (cluster, leader) = (&self.load.cluster, self.client.leader(self.id).await?);
        // ListOffsets goes by name, which a later topic may have.
        if *self.topic != *BRIEF && cluster.one_in(2) {
            let latest = Offset(self.client.list_offset(leader, self.topic, self.id.index, -1).await?);
            let known = cluster.audit.ledger.borrow_mut().of(self.id).kept_of(self.latest);
            let (topic, index) = (self.topic, self.id.index);
            assert!(latest >= known, "backwards: {leader:?} ends {topic}-{index} at {latest}, after {known} was shown");
            self.latest = latest;
        }
        if cluster.one_in(12) {
            (self.position, self.last_epoch) = (Offset(0), -1);
        }
        self.fetch(leader, if cluster.one_in(4) { cluster.pick(&cluster.shape.brokers) } else { leader.node }).await
    }

    async fn fetch(&mut self, leader: Route, node: i32) -> Result<(), ErrorCode> {
        let (cluster, from) = (&self.load.cluster, self.position);
        let request = fetch_request(self.id, from, |partition| {
            (partition.current_leader_epoch, partition.last_fetched_epoch) = (leader.epoch, self.last_epoch);
        });
        let result = self.client.fetch(node, request.with_min_bytes(1).with_max_wait_ms(300)).await;
        let mut ledger = cluster.audit.ledger.borrow_mut();
        let history = ledger.of(self.id);
        if node == leader.node && matches!(result, Err(ErrorCode::OffsetOutOfRange)) {
            let is_gone = from < history.trim_asked || history.kept_of(from) < from;
            assert!(is_gone, "lost: {leader:?} says that {from} is outside {history}");
            (self.position, self.last_epoch) = (history.trim_asked, -1);
        }
        let data = result?;
        let parts_at = data.diverging_epoch.end_offset;
        if (0..from.0).contains(&parts_at) {
            assert!(
                parts_at >= history.kept_of(from).0,
                "changed: {leader:?} cuts {history} from {from} to {parts_at}"
            );
            (self.position, self.last_epoch) = (Offset(parts_at), -1);
            return Ok(());
        }
        let batches = data.records.unwrap_or_default();
        self.position = history.read(&"a consumer", from, &batches);
        if let Some((last, _)) = records_in(&batches).last() {
            assert!(self.position.0 <= data.high_watermark, "a consumer reads {history} past its high watermark");
            (self.last_epoch, self.latest) = (last.leader_epoch.0, self.latest.max(self.position));
            cluster.count("fetch with records");
        }
        Ok(())
    }
}
