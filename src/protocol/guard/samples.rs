//! A request of each API and version with all its fields in use, encoded by kafka-protocol.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_topics_request::*;
use kafka_protocol::messages::describe_configs_request::*;
use kafka_protocol::messages::describe_topic_partitions_request::*;
use kafka_protocol::messages::fetch_request::*;
use kafka_protocol::messages::list_offsets_request::*;
use kafka_protocol::messages::metadata_request::*;
use kafka_protocol::messages::produce_request::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

pub struct Sample {
    pub api: ApiKey,
    pub version: i16,
    pub frame: Vec<u8>,
    pub body_start: usize,
    /// Decodes a body of this API, and leaves the input after it.
    pub decode: fn(&mut &[u8], i16) -> anyhow::Result<()>,
}

/// Sets the named fields and some unknown tags. Numbers keep their defaults, since any value takes the same room.
macro_rules! filled {
    ($source:ident, $message:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $message::default();
        $(message.$field = $value;)*
        message.unknown_tagged_fields = $source.tags();
        message
    }};
}

pub fn all(seed: u64) -> Vec<Sample> {
    let mut s = Source { rng: Rng::with_seed(seed), version: 0, samples: Vec::new() };
    s.add(produce);
    s.add(fetch);
    s.add(list_offsets);
    s.add(offset_for_leader_epoch);
    s.add(create_topics);
    s.add(create_partitions);
    s.add(elect_leaders);
    s.add(delete_topics);
    s.add(describe_producers);
    s.add(write_txn_markers);
    s.add(delete_records);
    s.add(alter_configs);
    s.add(incremental_alter_configs);
    s.add(describe_configs);
    s.add(describe_quorum);
    s.add(describe_topic_partitions);
    s.add(metadata);
    s.add(|s| filled!(s, ApiVersionsRequest { client_software_name: s.text(), client_software_version: s.text() }));
    s.add(|s| filled!(s, InitProducerIdRequest { transactional_id: s.maybe(Source::text) }));
    s.add(|s| filled!(s, DescribeClusterRequest { include_cluster_authorized_operations: true }));
    s.add(|s| match s.version {
        ..=3 => filled!(s, FindCoordinatorRequest { key: s.text() }),
        _ => filled!(s, FindCoordinatorRequest { coordinator_keys: s.some(Source::text) }),
    });
    add_membership(&mut s);
    add_offsets(&mut s);
    add_transactions(&mut s);
    add_operations(&mut s);
    add_security(&mut s);
    s.samples
}

fn add_operations(s: &mut Source) {
    use add_raft_voter_request::Listener;
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    use alter_partition_reassignments_request::{ReassignablePartition as Part, ReassignableTopic};
    use alter_replica_log_dirs_request::{AlterReplicaLogDir as Dir, AlterReplicaLogDirTopic as DirTopic};
    use describe_client_quotas_request::ComponentData;
    use describe_log_dirs_request::DescribableLogDirTopic as Described;
    use list_partition_reassignments_request::ListPartitionReassignmentsTopics as Listed;

    s.add(|s| {
        let part = |s: &mut Source| filled!(s, Part { replicas: s.maybe(|s| s.some(Source::number)) });
        let topics = s.some(|s| filled!(s, ReassignableTopic { name: s.text(), partitions: s.some(part) }));
        filled!(s, AlterPartitionReassignmentsRequest { topics: topics })
    });
    s.add(|s| {
        let topic = |s: &mut Source| filled!(s, Listed { name: s.text(), partition_indexes: s.some(Source::number) });
        filled!(s, ListPartitionReassignmentsRequest { topics: s.maybe(|s| s.some(topic)) })
    });
    s.add(|s| {
        let topic = |s: &mut Source| filled!(s, Described { topic: s.text(), partitions: s.some(Source::number) });
        filled!(s, DescribeLogDirsRequest { topics: s.maybe(|s| s.some(topic)) })
    });
    s.add(|s| {
        let topic = |s: &mut Source| filled!(s, DirTopic { name: s.text(), partitions: s.some(Source::number) });
        filled!(
            s,
            AlterReplicaLogDirsRequest { dirs: s.some(|s| filled!(s, Dir { path: s.text(), topics: s.some(topic) })) }
        )
    });
    s.add(|s| {
        let components = s.some(|s| filled!(s, ComponentData { entity_type: s.text(), _match: s.maybe(Source::text) }));
        filled!(s, DescribeClientQuotasRequest { components: components })
    });
    s.add(|s| {
        let part =
            |s: &mut Source| filled!(s, EntityData { entity_type: s.text(), entity_name: s.maybe(Source::text) });
        let op = |s: &mut Source| filled!(s, OpData { key: s.text() });
        filled!(
            s,
            AlterClientQuotasRequest {
                entries: s.some(|s| filled!(s, EntryData { entity: s.some(part), ops: s.some(op) }))
            }
        )
    });
    s.add(|s| filled!(s, ListConfigResourcesRequest { resource_types: s.within(1.., |s| s.some(|_| 2)) }));
    s.add(|s| {
        use update_features_request::FeatureUpdateKey;
        let updates = s.some(|s| filled!(s, FeatureUpdateKey { feature: s.text() }));
        filled!(s, UpdateFeaturesRequest { feature_updates: updates })
    });
    s.add(|s| filled!(s, UnregisterBrokerRequest { broker_id: s.number() }));
    s.add(|s| {
        let listeners = s.some(|s| filled!(s, Listener { name: s.text(), host: s.text() }));
        filled!(s, AddRaftVoterRequest { cluster_id: s.maybe(Source::text), listeners: listeners })
    });
    s.add(|s| filled!(s, RemoveRaftVoterRequest { cluster_id: s.maybe(Source::text) }));
}

fn add_security(s: &mut Source) {
    use alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion as Upsertion};
    use create_acls_request::AclCreation;
    use delete_acls_request::DeleteAclsFilter as Filter;
    use describe_user_scram_credentials_request::UserName;

    s.add(|s| SaslHandshakeRequest::default().with_mechanism(s.text()));
    s.add(|s| filled!(s, SaslAuthenticateRequest { auth_bytes: s.bytes() }));
    s.add(|s| {
        filled!(
            s,
            DescribeAclsRequest { resource_name_filter: s.maybe(Source::text), host_filter: s.maybe(Source::text) }
        )
    });
    s.add(|s| {
        let creations =
            s.some(|s| filled!(s, AclCreation { resource_name: s.text(), principal: s.text(), host: s.text() }));
        filled!(s, CreateAclsRequest { creations: creations })
    });
    s.add(|s| {
        filled!(
            s,
            DeleteAclsRequest { filters: s.some(|s| filled!(s, Filter { principal_filter: s.maybe(Source::text) })) }
        )
    });
    s.add(|s| {
        let users = s.maybe(|s| s.some(|s| filled!(s, UserName { name: s.text() })));
        filled!(s, DescribeUserScramCredentialsRequest { users: users })
    });
    s.add(|s| {
        let deletions = s.some(|s| filled!(s, ScramCredentialDeletion { name: s.text() }));
        let upsertions =
            s.some(|s| filled!(s, Upsertion { name: s.text(), salt: s.bytes(), salted_password: s.bytes() }));
        filled!(s, AlterUserScramCredentialsRequest { deletions: deletions, upsertions: upsertions })
    });
}

fn add_membership(s: &mut Source) {
    use consumer_group_heartbeat_request::TopicPartitions as Owned;
    use join_group_request::JoinGroupRequestProtocol as Protocol;
    use leave_group_request::MemberIdentity;
    use sync_group_request::SyncGroupRequestAssignment as Share;

    s.add(|s| {
        let protocols = s.some(|s| filled!(s, Protocol { name: s.text(), metadata: s.bytes() }));
        let instance = s.within(5.., |s| s.maybe(Source::text));
        filled!(
            s,
            JoinGroupRequest { group_instance_id: instance, protocols: protocols, reason: s.maybe(Source::text) }
        )
    });
    s.add(|s| {
        let shares = s.some(|s| filled!(s, Share { member_id: s.text(), assignment: s.bytes() }));
        filled!(s, SyncGroupRequest { group_id: s.text(), protocol_name: s.maybe(Source::text), assignments: shares })
    });
    s.add(|s| filled!(s, HeartbeatRequest { group_id: s.text(), member_id: s.text() }));
    s.add(|s| {
        let member = |s: &mut Source| filled!(s, MemberIdentity { member_id: s.text(), reason: s.maybe(Source::text) });
        filled!(s, LeaveGroupRequest { group_id: s.text(), members: s.within(3.., |s| s.some(member)) })
    });
    s.add(|s| {
        let owned = s.maybe(|s| s.some(|s| filled!(s, Owned { partitions: s.some(Source::number) })));
        let names = s.maybe(|s| s.some(Source::text));
        filled!(s, ConsumerGroupHeartbeatRequest { subscribed_topic_names: names, topic_partitions: owned })
    });
    s.add(|s| {
        let (states, types) = (s.within(4.., |s| s.some(Source::text)), s.within(5.., |s| s.some(Source::text)));
        filled!(s, ListGroupsRequest { states_filter: states, types_filter: types })
    });
    s.add(|s| filled!(s, DescribeGroupsRequest { groups: s.some(Source::text) }));
    s.add(|s| filled!(s, ConsumerGroupDescribeRequest { group_ids: s.some(Source::text) }));
    s.add(|s| filled!(s, DeleteGroupsRequest { groups_names: s.some(Source::text) }));
}

fn add_offsets(s: &mut Source) {
    use offset_commit_request::{OffsetCommitRequestPartition as Offset, OffsetCommitRequestTopic as Committed};
    use offset_delete_request::OffsetDeleteRequestTopic as Deleted;
    use offset_fetch_request::*;

    s.add(|s| {
        let partition = |s: &mut Source| filled!(s, Offset { committed_metadata: s.maybe(Source::text) });
        let topics = s.some(|s| filled!(s, Committed { name: s.text(), partitions: s.some(partition) }));
        filled!(s, OffsetCommitRequest { group_id: s.text(), member_id: s.text(), topics: topics })
    });
    s.add(|s| {
        let topics = s.some(|s| Deleted::default().with_name(s.text()).with_partitions(s.some(|_| Default::default())));
        OffsetDeleteRequest::default().with_group_id(s.text()).with_topics(topics)
    });
    s.add(|s| {
        let old = |s: &mut Source| filled!(s, OffsetFetchRequestTopic { partition_indexes: s.some(Source::number) });
        let new = |s: &mut Source| filled!(s, OffsetFetchRequestTopics { partition_indexes: s.some(Source::number) });
        let group = |s: &mut Source| filled!(s, OffsetFetchRequestGroup { topics: s.maybe(|s| s.some(new)) });
        match s.version {
            ..8 => filled!(s, OffsetFetchRequest { group_id: s.text(), topics: Some(s.some(old)) }),
            _ => filled!(s, OffsetFetchRequest { groups: s.some(group) }),
        }
    });
}

fn add_transactions(s: &mut Source) {
    use add_partitions_to_txn_request::{AddPartitionsToTxnTopic as Added, AddPartitionsToTxnTransaction as Extended};
    use txn_offset_commit_request::{
        TxnOffsetCommitRequestPartition as Offset, TxnOffsetCommitRequestTopic as Pending,
    };

    s.add(|s| {
        let topic = |s: &mut Source| filled!(s, Added { name: s.text(), partitions: s.some(Source::number) });
        let extended = |s: &mut Source| filled!(s, Extended { transactional_id: s.text(), topics: s.some(topic) });
        match s.version {
            ..4 => filled!(s, AddPartitionsToTxnRequest { v3_and_below_topics: s.some(topic) }),
            _ => filled!(s, AddPartitionsToTxnRequest { transactions: s.some(extended) }),
        }
    });
    s.add(|s| filled!(s, AddOffsetsToTxnRequest { transactional_id: s.text(), group_id: s.text() }));
    s.add(|s| filled!(s, EndTxnRequest { transactional_id: s.text() }));
    s.add(|s| {
        let partition = |s: &mut Source| filled!(s, Offset { committed_metadata: s.maybe(Source::text) });
        let topics = s.some(|s| filled!(s, Pending { name: s.text(), partitions: s.some(partition) }));
        let instance = s.within(3.., |s| s.maybe(Source::text));
        filled!(s, TxnOffsetCommitRequest { group_id: s.text(), group_instance_id: instance, topics: topics })
    });
    s.add(|s| filled!(s, DescribeTransactionsRequest { transactional_ids: s.some(Source::text) }));
    s.add(|s| {
        let (ids, pattern) = (s.some(|_| ProducerId(1)), s.within(2.., |s| s.maybe(Source::text)));
        let request = filled!(s, ListTransactionsRequest { state_filters: s.some(Source::text) });
        request.with_producer_id_filters(ids).with_transactional_id_pattern(pattern)
    });
}

fn produce(s: &mut Source) -> ProduceRequest {
    let partition = |s: &mut Source| filled!(s, PartitionProduceData { records: s.maybe(Source::bytes) });
    let topic = |s: &mut Source| filled!(s, TopicProduceData { name: s.text(), partition_data: s.some(partition) });
    filled!(s, ProduceRequest { transactional_id: s.maybe(Source::text), topic_data: s.some(topic) })
}

fn describe_producers(s: &mut Source) -> DescribeProducersRequest {
    use describe_producers_request::TopicRequest;
    let topic = |s: &mut Source| filled!(s, TopicRequest { name: s.text(), partition_indexes: s.some(|_| 7) });
    filled!(s, DescribeProducersRequest { topics: s.some(topic) })
}

fn write_txn_markers(s: &mut Source) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let topic =
        |s: &mut Source| filled!(s, WritableTxnMarkerTopic { name: s.text(), partition_indexes: s.some(|_| 7) });
    let marker = |s: &mut Source| filled!(s, WritableTxnMarker { topics: s.some(topic) });
    filled!(s, WriteTxnMarkersRequest { markers: s.some(marker) })
}

fn delete_records(s: &mut Source) -> DeleteRecordsRequest {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    let partition = |s: &mut Source| filled!(s, DeleteRecordsPartition {});
    let topic = |s: &mut Source| filled!(s, DeleteRecordsTopic { name: s.text(), partitions: s.some(partition) });
    filled!(s, DeleteRecordsRequest { topics: s.some(topic) })
}

fn alter_configs(s: &mut Source) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let setting = |s: &mut Source| filled!(s, AlterableConfig { name: s.text(), value: s.maybe(Source::text) });
    let resource =
        |s: &mut Source| filled!(s, AlterConfigsResource { resource_name: s.text(), configs: s.some(setting) });
    filled!(s, AlterConfigsRequest { resources: s.some(resource) })
}

fn incremental_alter_configs(s: &mut Source) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let setting = |s: &mut Source| filled!(s, AlterableConfig { name: s.text(), value: s.maybe(Source::text) });
    let resource =
        |s: &mut Source| filled!(s, AlterConfigsResource { resource_name: s.text(), configs: s.some(setting) });
    filled!(s, IncrementalAlterConfigsRequest { resources: s.some(resource) })
}

fn fetch(s: &mut Source) -> FetchRequest {
    let partition = |s: &mut Source| {
        filled!(s, FetchPartition { replica_directory_id: Uuid::max(), high_watermark: s.rng.i64(..) })
    };
    let topic = |s: &mut Source| filled!(s, FetchTopic { topic: s.text(), partitions: s.some(partition) });
    let forgotten = |s: &mut Source| filled!(s, ForgottenTopic { topic: s.text(), partitions: s.some(Source::number) });
    filled!(
        s,
        FetchRequest {
            topics: s.some(topic),
            forgotten_topics_data: s.within(7.., |s| s.some(forgotten)),
            rack_id: s.text(),
            cluster_id: s.maybe(Source::text),
            replica_state: s.within(15.., |s| filled!(s, ReplicaState { replica_id: s.number() })),
        }
    )
}

fn list_offsets(s: &mut Source) -> ListOffsetsRequest {
    let partition = |s: &mut Source| filled!(s, ListOffsetsPartition { timestamp: s.rng.i64(..) });
    let topic = |s: &mut Source| filled!(s, ListOffsetsTopic { name: s.text(), partitions: s.some(partition) });
    filled!(s, ListOffsetsRequest { topics: s.some(topic) })
}

fn offset_for_leader_epoch(s: &mut Source) -> OffsetForLeaderEpochRequest {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    let partition = |s: &mut Source| filled!(s, OffsetForLeaderPartition {});
    let topic = |s: &mut Source| filled!(s, OffsetForLeaderTopic { topic: s.text(), partitions: s.some(partition) });
    filled!(s, OffsetForLeaderEpochRequest { topics: s.some(topic) })
}

fn metadata(s: &mut Source) -> MetadataRequest {
    let topic = |s: &mut Source| filled!(s, MetadataRequestTopic { name: s.maybe(Source::text) });
    filled!(s, MetadataRequest { topics: s.maybe(|s| s.some(topic)) })
}

fn create_topics(s: &mut Source) -> CreateTopicsRequest {
    let replicas = |s: &mut Source| filled!(s, CreatableReplicaAssignment { broker_ids: s.some(Source::number) });
    let config = |s: &mut Source| filled!(s, CreatableTopicConfig { name: s.text(), value: s.maybe(Source::text) });
    let topic = |s: &mut Source| {
        filled!(s, CreatableTopic { name: s.text(), assignments: s.some(replicas), configs: s.some(config) })
    };
    filled!(s, CreateTopicsRequest { topics: s.some(topic) })
}

fn create_partitions(s: &mut Source) -> CreatePartitionsRequest {
    let replicas = |s: &mut Source| filled!(s, CreatePartitionsAssignment { broker_ids: s.some(Source::number) });
    let topic = |s: &mut Source| {
        filled!(s, CreatePartitionsTopic { name: s.text(), assignments: s.maybe(|s| s.some(replicas)) })
    };
    filled!(s, CreatePartitionsRequest { topics: s.some(topic) })
}

fn elect_leaders(s: &mut Source) -> ElectLeadersRequest {
    use elect_leaders_request::TopicPartitions;

    let topic = |s: &mut Source| filled!(s, TopicPartitions { topic: s.text(), partitions: s.some(Source::number) });
    filled!(s, ElectLeadersRequest { topic_partitions: s.maybe(|s| s.some(topic)) })
}

fn delete_topics(s: &mut Source) -> DeleteTopicsRequest {
    let topic = |s: &mut Source| filled!(s, DeleteTopicState { name: s.maybe(Source::text) });
    filled!(
        s,
        DeleteTopicsRequest {
            topics: s.within(6.., |s| s.some(topic)),
            topic_names: s.within(..6, |s| s.some(Source::text)),
        }
    )
}

fn describe_configs(s: &mut Source) -> DescribeConfigsRequest {
    let resource = |s: &mut Source| {
        let keys = s.maybe(|s| s.some(Source::text));
        filled!(s, DescribeConfigsResource { resource_name: s.text(), configuration_keys: keys })
    };
    filled!(s, DescribeConfigsRequest { resources: s.some(resource) })
}

fn describe_quorum(s: &mut Source) -> DescribeQuorumRequest {
    use describe_quorum_request::{PartitionData, TopicData};
    let partition = |s: &mut Source| filled!(s, PartitionData {});
    let topics = s.some(|s| filled!(s, TopicData { topic_name: s.text(), partitions: s.some(partition) }));
    filled!(s, DescribeQuorumRequest { topics: topics })
}

fn describe_topic_partitions(s: &mut Source) -> DescribeTopicPartitionsRequest {
    let topics = s.some(|s| filled!(s, TopicRequest { name: s.text() }));
    let cursor = s.maybe(|s| filled!(s, Cursor { topic_name: s.text() }));
    filled!(s, DescribeTopicPartitionsRequest { topics: topics, cursor: cursor })
}

struct Source {
    rng: Rng,
    version: i16,
    samples: Vec<Sample>,
}

impl Source {
    fn add<R: Request>(&mut self, make: fn(&mut Self) -> R) {
        for version in R::VERSIONS.min..=R::VERSIONS.max {
            self.version = version;
            let mut frame = Vec::new();
            let header = filled!(self, RequestHeader { client_id: self.maybe(Self::text) });
            header.encode(&mut frame, R::header_version(version)).unwrap();
            let body_start = frame.len();
            make(self).encode(&mut frame, version).unwrap();
            let decode = |body: &mut &[u8], version| R::decode(body, version).map(drop);
            self.samples.push(Sample { api: R::KEY.try_into().unwrap(), version, frame, body_start, decode });
        }
    }

    fn some<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..4)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Option<T> {
        (self.rng.u8(..4) > 0).then(|| make(self))
    }

    /// For a field that the encoder refuses to drop from other versions.
    fn within<T: Default>(&mut self, versions: impl std::ops::RangeBounds<i16>, make: impl Fn(&mut Self) -> T) -> T {
        if versions.contains(&self.version) { make(self) } else { T::default() }
    }

    /// Sometimes too long for a one-byte length.
    fn text<T: From<StrBytes>>(&mut self) -> T {
        StrBytes::from("x".repeat(self.rng.choice([0, 1, 2, 3, 5, 130]).unwrap())).into()
    }

    fn bytes(&mut self) -> Bytes {
        self.text::<StrBytes>().into_bytes()
    }

    fn number<T: From<i32>>(&mut self) -> T {
        self.rng.i32(..).into()
    }

    fn tags(&mut self) -> BTreeMap<i32, Bytes> {
        self.some(|s| (s.rng.i32(2..300), s.bytes())).into_iter().skip(1).collect()
    }
}
