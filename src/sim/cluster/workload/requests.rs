//! The requests that the workload and the scenarios share.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest, ElectLeadersRequest, FetchRequest,
    FindCoordinatorRequest, ListOffsetsRequest, OffsetFetchRequest, ProduceRequest,
};
use kafka_protocol::protocol::StrBytes;
use tracing::debug;

use crate::coordinator::home_of;
use crate::env::Clock;
use crate::metadata::Topic;
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::{Entry, Role};
use crate::sim::cluster::client::{Client, Route, topic_name, verdict};
use crate::types::{ErrorCode, NodeId, Offset, PartitionId};

pub const GROUP_KEY: i8 = 0;
pub const TRANSACTION_KEY: i8 = 1;
const TIMEOUT_MS: i32 = 1000;

pub struct Batch {
    pub entries: Vec<Entry>,
    bytes: Bytes,
}

impl Batch {
    pub fn new(cluster: &Cluster, mut entries: Vec<Entry>, builder: BatchBuilder) -> Self {
        let now_ms = cluster.sim().wall_ms();
        let add = |batch: BatchBuilder, entry: &Entry| {
            batch.full_record(Some(&entry.key), entry.value.as_deref(), now_ms, &[])
        };
        let bytes = entries.iter().fold(builder, add).build();
        entries.iter_mut().for_each(|entry| entry.role = Role::of(&bytes));
        Self { entries, bytes }
    }
}

impl Cluster {
    /// Such a coordinator can commit nothing to check its lead, and so may answer with older offsets.
    pub(super) fn is_deposed_below_minimum_isr(&self, node: i32, group: &str) -> bool {
        let Some(home) = home_of(&self.audit.image(), Topic::OFFSETS, group) else { return false };
        let apis = self.node(node).process().map(|it| it.apis.borrow().clone()).unwrap_or_default();
        let mut known = apis.iter().filter_map(|api| api.shard().cluster().partition(home).cloned());
        self.state(home).leader != Some(NodeId(node))
            && known.any(|state| state.isr.len() < self.shape.min_isr || state.awaits_replicas())
    }

    pub fn new_entry(&self, padding: usize) -> Entry {
        let value = self.audit.ledger.borrow_mut().unique_value(padding);
        Entry { key: format!("k{}", self.below(6)).into(), value: Some(value), role: Role::Plain }
    }
}

pub fn produce_request(id: PartitionId, acks: i16, batch: &Batch) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_index(id.index).with_records(Some(batch.bytes.clone()));
    let topic = TopicProduceData::default().with_topic_id(id.topic.0).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

/// `edit` sets what else the fetch says of the partition.
pub fn fetch_request(id: PartitionId, from: Offset, edit: impl FnOnce(&mut FetchPartition)) -> FetchRequest {
    let mut partition = FetchPartition::default().with_partition(id.index).with_fetch_offset(from.0);
    partition.partition_max_bytes = 1 << 20;
    edit(&mut partition);
    let topic = FetchTopic::default().with_topic_id(id.topic.0).with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic])
}

/// A `timestamp` of -1 is the latest, and -2 the earliest.
pub fn list_offsets_request(at: Route, name: &str, index: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
    let partitions = vec![partition.with_current_leader_epoch(at.epoch)];
    let topic = ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions);
    ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])
}

impl Client {
    /// Gives each answer that came. What is acknowledged under acks=all goes into the ledger.
    pub async fn produce(
        &mut self,
        node: i32,
        id: PartitionId,
        acks: i16,
        batches: &[Batch],
    ) -> Vec<Result<Offset, ErrorCode>> {
        let name = self.cluster.audit.image().topic(id.topic).map(|topic| topic_name(&topic.name));
        let request = |batch| {
            let mut request = produce_request(id, acks, batch).with_transactional_id(self.transactional_id.clone());
            request.topic_data[0].name = name.clone().unwrap_or_default();
            request
        };
        let requests = Vec::from_iter(batches.iter().map(request));
        let responses = self.call_all(node, &requests).await;
        let answers = responses.iter().map(|response| &response.responses[0].partition_responses[0]);
        let results = Vec::from_iter(answers.map(|it| verdict(it.error_code).map(|()| Offset(it.base_offset))));
        debug!("SIM produces {:?} to node {node} with acks={acks}: {results:?}", batches[0].entries);
        for (batch, result) in batches.iter().zip(&results).filter(|_| acks == -1) {
            let (Ok(base), mut ledger) = (result, self.cluster.audit.ledger.borrow_mut()) else { continue };
            for (entry, delta) in batch.entries.iter().zip(0..) {
                ledger.of(id).record(&"an acknowledgement", *base + delta, entry.clone());
                self.cluster.count("record acknowledged");
            }
        }
        results
    }

    pub async fn coordinator(&mut self, key_type: i8, key: &str) -> Result<i32, ErrorCode> {
        let keys = vec![StrBytes::from_string(key.into())];
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_coordinator_keys(keys);
        let found = &self.call_any(request).await?.coordinators[0];
        verdict(found.error_code).map(|()| found.node_id.0)
    }

    /// The group's one offset, unless a transaction may yet change it.
    pub async fn stable_offset_of(&mut self, group: &str) -> Result<Option<i64>, ErrorCode> {
        let node = self.coordinator(GROUP_KEY, group).await?;
        let was_excused = self.cluster.is_deposed_below_minimum_isr(node, group);
        let asked = OffsetFetchRequestGroup::default().with_group_id(StrBytes::from_string(group.into()).into());
        let request = OffsetFetchRequest::default().with_groups(vec![asked.with_topics(None)]);
        let answer = &self.call(node, request.with_require_stable(true)).await?.groups[0];
        verdict(answer.error_code)?;
        if was_excused || self.cluster.is_deposed_below_minimum_isr(node, group) {
            return Err(ErrorCode::NotCoordinator);
        }
        let found = answer.topics.first().map(|topic| &topic.partitions[0]);
        found.map(|partition| verdict(partition.error_code).map(|()| partition.committed_offset)).transpose()
    }

    pub async fn fetch(&mut self, node: i32, request: FetchRequest) -> Result<PartitionData, ErrorCode> {
        let data = self.call(node, request).await?.responses.remove(0).partitions.remove(0);
        verdict(data.error_code).map(|()| data)
    }

    pub async fn list_offset(&mut self, at: Route, name: &str, index: i32, timestamp: i64) -> Result<i64, ErrorCode> {
        let request = list_offsets_request(at, name, index, timestamp);
        let found = &self.call(at.node, request).await?.topics[0].partitions[0];
        verdict(found.error_code).map(|()| found.offset)
    }

    pub async fn trim(&mut self, at: Route, name: &str, id: PartitionId, before: Offset) -> Result<(), ErrorCode> {
        let audit = self.cluster.audit.clone();
        let asked = audit.ledger.borrow_mut().of(id).trim_asked;
        audit.ledger.borrow_mut().of(id).trim_asked = asked.max(before);
        let partition = DeleteRecordsPartition::default().with_partition_index(id.index).with_offset(before.0);
        let topic = DeleteRecordsTopic::default().with_name(topic_name(name)).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        verdict(self.call(at.node, request).await?.topics[0].partitions[0].error_code)?;
        let promised = audit.ledger.borrow_mut().of(id).trim_promised;
        audit.ledger.borrow_mut().of(id).trim_promised = promised.max(before);
        Ok(())
    }

    /// Of all partitions that need it. Succeeds if any had one.
    pub async fn elect(&mut self, is_unclean: bool) -> Result<(), ErrorCode> {
        let request = ElectLeadersRequest::default().with_election_type(is_unclean.into()).with_topic_partitions(None);
        let response = self.call_any(request).await?;
        let mut results = response.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        results.any(|result| result.error_code == 0).then_some(()).ok_or(ErrorCode::ElectionNotNeeded)
    }

    pub async fn delete_topic(&mut self, name: &str) -> Result<(), ErrorCode> {
        let topic = DeleteTopicState::default().with_name(Some(topic_name(name)));
        let request = DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        verdict(self.call_any(request).await?.responses[0].error_code)
    }

    /// With no `replicas`, the controller places the partitions.
    pub async fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        replicas: &[i32],
        settings: &[(&'static str, &'static str)],
    ) -> Result<(), ErrorCode> {
        let setting = |&(key, value): &(&'static str, &'static str)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        let place = |index| {
            let brokers = replicas.iter().copied().map(BrokerId).collect();
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(brokers)
        };
        let topic =
            CreatableTopic::default().with_name(topic_name(name)).with_configs(settings.iter().map(setting).collect());
        let factor = self.cluster.shape.replication_factor() as i16;
        let (counts, assignments) = match replicas {
            [] => ((partitions, factor), Vec::new()),
            _ => ((-1, -1), (0..partitions).map(place).collect()),
        };
        let topic = topic.with_num_partitions(counts.0).with_replication_factor(counts.1).with_assignments(assignments);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        verdict(self.call_any(request).await?.topics[0].error_code)
    }
}
