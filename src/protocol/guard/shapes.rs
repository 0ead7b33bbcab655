//! The layout of each request that we serve, in just enough detail to find its counts and lengths.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, VersionRange};

/// Lengths and counts take their compact form, and structs end in tagged fields, in an API's flexible versions.
#[derive(Clone, Copy)]
pub enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Array(&'static Kind),
    Struct(&'static [Field]),
    /// A struct behind a byte that says whether it is there.
    Optional(&'static Kind),
}
use Kind::*;

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    first: i16,
    last: i16,
}

const fn field(name: &'static str, kind: Kind) -> Field {
    Field { name, kind, tag: None, first: 0, last: i16::MAX }
}

impl Field {
    const fn since(self, first: i16) -> Self {
        Self { first, ..self }
    }

    const fn until(self, last: i16) -> Self {
        Self { last, ..self }
    }

    /// List every tag that kafka-protocol knows: it decodes them in place, whatever size they declare.
    const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        self.first <= version && version <= self.last
    }
}

/// The versions and the fields of an API's request.
pub fn request(api: ApiKey) -> Option<(VersionRange, &'static [Field])> {
    Some(match api {
        ApiKey::Produce => (ProduceRequest::VERSIONS, PRODUCE),
        ApiKey::Fetch => (FetchRequest::VERSIONS, FETCH),
        ApiKey::ListOffsets => (ListOffsetsRequest::VERSIONS, LIST_OFFSETS),
        ApiKey::OffsetForLeaderEpoch => (OffsetForLeaderEpochRequest::VERSIONS, OFFSET_FOR_LEADER_EPOCH),
        ApiKey::Metadata => (MetadataRequest::VERSIONS, METADATA),
        ApiKey::ApiVersions => (ApiVersionsRequest::VERSIONS, API_VERSIONS),
        ApiKey::CreateTopics => (CreateTopicsRequest::VERSIONS, CREATE_TOPICS),
        ApiKey::FindCoordinator => (FindCoordinatorRequest::VERSIONS, FIND_COORDINATOR),
        ApiKey::DeleteTopics => (DeleteTopicsRequest::VERSIONS, DELETE_TOPICS),
        ApiKey::DescribeProducers => (DescribeProducersRequest::VERSIONS, DESCRIBE_PRODUCERS),
        ApiKey::WriteTxnMarkers => (WriteTxnMarkersRequest::VERSIONS, WRITE_TXN_MARKERS),
        ApiKey::DeleteRecords => (DeleteRecordsRequest::VERSIONS, DELETE_RECORDS),
        ApiKey::AlterConfigs => (AlterConfigsRequest::VERSIONS, ALTER_CONFIGS),
        ApiKey::IncrementalAlterConfigs => (IncrementalAlterConfigsRequest::VERSIONS, INCREMENTAL_ALTER_CONFIGS),
        ApiKey::InitProducerId => (InitProducerIdRequest::VERSIONS, INIT_PRODUCER_ID),
        ApiKey::DescribeConfigs => (DescribeConfigsRequest::VERSIONS, DESCRIBE_CONFIGS),
        ApiKey::CreatePartitions => (CreatePartitionsRequest::VERSIONS, CREATE_PARTITIONS),
        ApiKey::ElectLeaders => (ElectLeadersRequest::VERSIONS, ELECT_LEADERS),
        ApiKey::DescribeQuorum => (DescribeQuorumRequest::VERSIONS, DESCRIBE_QUORUM),
        ApiKey::DescribeCluster => (DescribeClusterRequest::VERSIONS, DESCRIBE_CLUSTER),
        ApiKey::DescribeTopicPartitions => (DescribeTopicPartitionsRequest::VERSIONS, DESCRIBE_TOPIC_PARTITIONS),
        ApiKey::OffsetCommit => (OffsetCommitRequest::VERSIONS, OFFSET_COMMIT),
        ApiKey::OffsetFetch => (OffsetFetchRequest::VERSIONS, OFFSET_FETCH),
        ApiKey::JoinGroup => (JoinGroupRequest::VERSIONS, JOIN_GROUP),
        ApiKey::Heartbeat => (HeartbeatRequest::VERSIONS, HEARTBEAT),
        ApiKey::LeaveGroup => (LeaveGroupRequest::VERSIONS, LEAVE_GROUP),
        ApiKey::SyncGroup => (SyncGroupRequest::VERSIONS, SYNC_GROUP),
        ApiKey::DescribeGroups => (DescribeGroupsRequest::VERSIONS, DESCRIBE_GROUPS),
        ApiKey::ListGroups => (ListGroupsRequest::VERSIONS, LIST_GROUPS),
        ApiKey::DeleteGroups => (DeleteGroupsRequest::VERSIONS, DELETE_GROUPS),
        ApiKey::OffsetDelete => (OffsetDeleteRequest::VERSIONS, OFFSET_DELETE),
        ApiKey::ConsumerGroupHeartbeat => (ConsumerGroupHeartbeatRequest::VERSIONS, CONSUMER_GROUP_HEARTBEAT),
        ApiKey::ConsumerGroupDescribe => (ConsumerGroupDescribeRequest::VERSIONS, CONSUMER_GROUP_DESCRIBE),
        ApiKey::AddPartitionsToTxn => (AddPartitionsToTxnRequest::VERSIONS, ADD_PARTITIONS_TO_TXN),
        ApiKey::AddOffsetsToTxn => (AddOffsetsToTxnRequest::VERSIONS, ADD_OFFSETS_TO_TXN),
        ApiKey::EndTxn => (EndTxnRequest::VERSIONS, END_TXN),
        ApiKey::TxnOffsetCommit => (TxnOffsetCommitRequest::VERSIONS, TXN_OFFSET_COMMIT),
        ApiKey::DescribeTransactions => (DescribeTransactionsRequest::VERSIONS, DESCRIBE_TRANSACTIONS),
        ApiKey::ListTransactions => (ListTransactionsRequest::VERSIONS, LIST_TRANSACTIONS),
        ApiKey::AlterPartitionReassignments => (AlterPartitionReassignmentsRequest::VERSIONS, ALTER_REASSIGNMENTS),
        ApiKey::ListPartitionReassignments => (ListPartitionReassignmentsRequest::VERSIONS, LIST_REASSIGNMENTS),
        ApiKey::DescribeLogDirs => (DescribeLogDirsRequest::VERSIONS, DESCRIBE_LOG_DIRS),
        ApiKey::AlterReplicaLogDirs => (AlterReplicaLogDirsRequest::VERSIONS, ALTER_LOG_DIRS),
        ApiKey::DescribeClientQuotas => (DescribeClientQuotasRequest::VERSIONS, DESCRIBE_QUOTAS),
        ApiKey::AlterClientQuotas => (AlterClientQuotasRequest::VERSIONS, ALTER_QUOTAS),
        ApiKey::ListConfigResources => (ListConfigResourcesRequest::VERSIONS, LIST_CONFIG_RESOURCES),
        ApiKey::UnregisterBroker => (UnregisterBrokerRequest::VERSIONS, UNREGISTER_BROKER),
        ApiKey::UpdateFeatures => (UpdateFeaturesRequest::VERSIONS, UPDATE_FEATURES),
        ApiKey::AddRaftVoter => (AddRaftVoterRequest::VERSIONS, ADD_VOTER),
        ApiKey::RemoveRaftVoter => (RemoveRaftVoterRequest::VERSIONS, REMOVE_VOTER),
        ApiKey::SaslHandshake => (SaslHandshakeRequest::VERSIONS, SASL_HANDSHAKE),
        ApiKey::SaslAuthenticate => (SaslAuthenticateRequest::VERSIONS, SASL_AUTHENTICATE),
        ApiKey::DescribeAcls => (DescribeAclsRequest::VERSIONS, ACL),
        ApiKey::CreateAcls => (CreateAclsRequest::VERSIONS, ACLS),
        ApiKey::DeleteAcls => (DeleteAclsRequest::VERSIONS, ACLS),
        ApiKey::DescribeUserScramCredentials => (DescribeUserScramCredentialsRequest::VERSIONS, DESCRIBE_CREDENTIALS),
        ApiKey::AlterUserScramCredentials => (AlterUserScramCredentialsRequest::VERSIONS, ALTER_CREDENTIALS),
        _ => return None,
    })
}

const BOOL: Kind = Fixed(1);
const I8: Kind = Fixed(1);
const I16: Kind = Fixed(2);
const I32: Kind = Fixed(4);
const I64: Kind = Fixed(8);
const UUID: Kind = Fixed(16);

const PRODUCE: &[Field] = &[
    field("transactional_id", Text),
    field("acks", I16),
    field("timeout_ms", I32),
    field("topic_data", Array(&Struct(PRODUCE_TOPIC))),
];
const PRODUCE_TOPIC: &[Field] = &[
    field("name", Text).until(12),
    field("topic_id", UUID).since(13),
    field("partition_data", Array(&Struct(&[field("index", I32), field("records", Blob)]))),
];

const FETCH: &[Field] = &[
    field("replica_id", I32).until(14),
    field("max_wait_ms", I32),
    field("min_bytes", I32),
    field("max_bytes", I32),
    field("isolation_level", I8),
    field("session_id", I32).since(7),
    field("session_epoch", I32).since(7),
    field("topics", Array(&Struct(FETCH_TOPIC))),
    field("forgotten_topics_data", Array(&Struct(FORGOTTEN_TOPIC))).since(7),
    field("rack_id", Text).since(11),
    field("cluster_id", Text).tagged(0),
    field("replica_state", Struct(&[field("replica_id", I32), field("replica_epoch", I64)])).since(15).tagged(1),
];
const FETCH_TOPIC: &[Field] = &[
    field("topic", Text).until(12),
    field("topic_id", UUID).since(13),
    field("partitions", Array(&Struct(FETCH_PARTITION))),
];
const FETCH_PARTITION: &[Field] = &[
    field("partition", I32),
    field("current_leader_epoch", I32).since(9),
    field("fetch_offset", I64),
    field("last_fetched_epoch", I32).since(12),
    field("log_start_offset", I64).since(5),
    field("partition_max_bytes", I32),
    field("replica_directory_id", UUID).since(17).tagged(0),
    field("high_watermark", I64).since(18).tagged(1),
];
const FORGOTTEN_TOPIC: &[Field] =
    &[field("topic", Text).until(12), field("topic_id", UUID).since(13), field("partitions", Array(&I32))];

const LIST_OFFSETS: &[Field] = &[
    field("replica_id", I32),
    field("isolation_level", I8).since(2),
    field("topics", Array(&Struct(&[field("name", Text), field("partitions", Array(&Struct(LISTED_PARTITION)))]))),
    field("timeout_ms", I32).since(10),
];
const LISTED_PARTITION: &[Field] =
    &[field("partition_index", I32), field("current_leader_epoch", I32).since(4), field("timestamp", I64)];

const OFFSET_FOR_LEADER_EPOCH: &[Field] = &[
    field("replica_id", I32).since(3),
    field("topics", Array(&Struct(&[field("topic", Text), field("partitions", Array(&Struct(EPOCH_OF_PARTITION)))]))),
];
const EPOCH_OF_PARTITION: &[Field] =
    &[field("partition", I32), field("current_leader_epoch", I32), field("leader_epoch", I32)];

const METADATA: &[Field] = &[
    field("topics", Array(&Struct(&[field("topic_id", UUID).since(10), field("name", Text)]))),
    field("allow_auto_topic_creation", BOOL).since(4),
    field("include_cluster_authorized_operations", BOOL).since(8).until(10),
    field("include_topic_authorized_operations", BOOL).since(8),
];

const API_VERSIONS: &[Field] =
    &[field("client_software_name", Text).since(3), field("client_software_version", Text).since(3)];

const CREATE_TOPICS: &[Field] =
    &[field("topics", Array(&Struct(NEW_TOPIC))), field("timeout_ms", I32), field("validate_only", BOOL)];
const NEW_TOPIC: &[Field] = &[
    field("name", Text),
    field("num_partitions", I32),
    field("replication_factor", I16),
    field("assignments", Array(&Struct(&[field("partition_index", I32), field("broker_ids", Array(&I32))]))),
    field("configs", Array(&Struct(&[field("name", Text), field("value", Text)]))),
];

const DELETE_TOPICS: &[Field] = &[
    field("topics", Array(&Struct(&[field("name", Text), field("topic_id", UUID)]))).since(6),
    field("topic_names", Array(&Text)).until(5),
    field("timeout_ms", I32),
];

const FIND_COORDINATOR: &[Field] =
    &[field("key", Text).until(3), field("key_type", I8).since(1), field("coordinator_keys", Array(&Text)).since(4)];

const DESCRIBE_PRODUCERS: &[Field] = &[field("topics", Array(&Struct(INDEXED_TOPIC)))];
const INDEXED_TOPIC: &[Field] = &[field("name", Text), field("partition_indexes", Array(&I32))];

const WRITE_TXN_MARKERS: &[Field] = &[field("markers", Array(&Struct(MARKER)))];
const MARKER: &[Field] = &[
    field("producer_id", I64),
    field("producer_epoch", I16),
    field("transaction_result", BOOL),
    field("topics", Array(&Struct(INDEXED_TOPIC))),
    field("coordinator_epoch", I32),
];

const DELETE_RECORDS: &[Field] = &[field("topics", Array(&Struct(TRIMMED_TOPIC))), field("timeout_ms", I32)];
const TRIMMED_TOPIC: &[Field] = &[field("name", Text), field("partitions", Array(&Struct(TRIMMED_PARTITION)))];
const TRIMMED_PARTITION: &[Field] = &[field("partition_index", I32), field("offset", I64)];

const ALTER_CONFIGS: &[Field] = &[field("resources", Array(&Struct(ALTERED_RESOURCE))), field("validate_only", I8)];
const ALTERED_RESOURCE: &[Field] = &[
    field("resource_type", I8),
    field("resource_name", Text),
    field("configs", Array(&Struct(&[field("name", Text), field("value", Text)]))),
];

const INCREMENTAL_ALTER_CONFIGS: &[Field] =
    &[field("resources", Array(&Struct(EDITED_RESOURCE))), field("validate_only", I8)];
const EDITED_RESOURCE: &[Field] = &[
    field("resource_type", I8),
    field("resource_name", Text),
    field("configs", Array(&Struct(&[field("name", Text), field("config_operation", I8), field("value", Text)]))),
];

const INIT_PRODUCER_ID: &[Field] = &[
    field("transactional_id", Text),
    field("transaction_timeout_ms", I32),
    field("producer_id", I64).since(3),
    field("producer_epoch", I16).since(3),
];

const DESCRIBE_CONFIGS: &[Field] = &[
    field("resources", Array(&Struct(CONFIG_RESOURCE))),
    field("include_synonyms", BOOL),
    field("include_documentation", BOOL).since(3),
];
const CONFIG_RESOURCE: &[Field] =
    &[field("resource_type", I8), field("resource_name", Text), field("configuration_keys", Array(&Text))];

const CREATE_PARTITIONS: &[Field] =
    &[field("topics", Array(&Struct(GROWN_TOPIC))), field("timeout_ms", I32), field("validate_only", BOOL)];
const GROWN_TOPIC: &[Field] = &[
    field("name", Text),
    field("count", I32),
    field("assignments", Array(&Struct(&[field("broker_ids", Array(&I32))]))),
];

const ELECT_LEADERS: &[Field] = &[
    field("election_type", I8).since(1),
    field("topic_partitions", Array(&Struct(&[field("topic", Text), field("partitions", Array(&I32))]))),
    field("timeout_ms", I32),
];

const DESCRIBE_CLUSTER: &[Field] = &[
    field("include_cluster_authorized_operations", BOOL),
    field("endpoint_type", I8).since(1),
    field("include_fenced_brokers", BOOL).since(2),
];

const DESCRIBE_QUORUM: &[Field] = &[field("topics", Array(&Struct(QUORUM_TOPIC)))];
const QUORUM_TOPIC: &[Field] =
    &[field("topic_name", Text), field("partitions", Array(&Struct(&[field("partition_index", I32)])))];

const DESCRIBE_TOPIC_PARTITIONS: &[Field] = &[
    field("topics", Array(&Struct(&[field("name", Text)]))),
    field("response_partition_limit", I32),
    field("cursor", Optional(&Struct(&[field("topic_name", Text), field("partition_index", I32)]))),
];

const OFFSET_COMMIT: &[Field] = &[
    field("group_id", Text),
    field("generation_id_or_member_epoch", I32),
    field("member_id", Text),
    field("group_instance_id", Text).since(7),
    field("retention_time_ms", I64).until(4),
    field("topics", Array(&Struct(&[field("name", Text), field("partitions", Array(&Struct(COMMITTED_PARTITION)))]))),
];
const COMMITTED_PARTITION: &[Field] = &[
    field("partition_index", I32),
    field("committed_offset", I64),
    field("committed_leader_epoch", I32).since(6),
    field("committed_metadata", Text),
];

const OFFSET_FETCH: &[Field] = &[
    field("group_id", Text).until(7),
    field("topics", FETCHED_OFFSETS).until(7),
    field("groups", Array(&Struct(FETCHED_GROUP))).since(8),
    field("require_stable", BOOL).since(7),
];
const FETCHED_GROUP: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text).since(9),
    field("member_epoch", I32).since(9),
    field("topics", FETCHED_OFFSETS),
];
const FETCHED_OFFSETS: Kind = Array(&Struct(&[field("name", Text), field("partition_indexes", Array(&I32))]));

const OFFSET_DELETE: &[Field] = &[
    field("group_id", Text),
    field("topics", Array(&Struct(&[field("name", Text), field("partitions", Array(&I32))]))),
];

const JOIN_GROUP: &[Field] = &[
    field("group_id", Text),
    field("session_timeout_ms", I32),
    field("rebalance_timeout_ms", I32).since(1),
    field("member_id", Text),
    field("group_instance_id", Text).since(5),
    field("protocol_type", Text),
    field("protocols", Array(&Struct(&[field("name", Text), field("metadata", Blob)]))),
    field("reason", Text).since(8),
];

const SYNC_GROUP: &[Field] = &[
    field("group_id", Text),
    field("generation_id", I32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
    field("protocol_type", Text).since(5),
    field("protocol_name", Text).since(5),
    field("assignments", Array(&Struct(&[field("member_id", Text), field("assignment", Blob)]))),
];

const HEARTBEAT: &[Field] = &[
    field("group_id", Text),
    field("generation_id", I32),
    field("member_id", Text),
    field("group_instance_id", Text).since(3),
];

const LEAVE_GROUP: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text).until(2),
    field("members", Array(&Struct(LEAVING_MEMBER))).since(3),
];
const LEAVING_MEMBER: &[Field] =
    &[field("member_id", Text), field("group_instance_id", Text), field("reason", Text).since(5)];

const LIST_GROUPS: &[Field] =
    &[field("states_filter", Array(&Text)).since(4), field("types_filter", Array(&Text)).since(5)];

const DESCRIBE_GROUPS: &[Field] =
    &[field("groups", Array(&Text)), field("include_authorized_operations", BOOL).since(3)];

const DELETE_GROUPS: &[Field] = &[field("groups_names", Array(&Text))];

const CONSUMER_GROUP_HEARTBEAT: &[Field] = &[
    field("group_id", Text),
    field("member_id", Text),
    field("member_epoch", I32),
    field("instance_id", Text),
    field("rack_id", Text),
    field("rebalance_timeout_ms", I32),
    field("subscribed_topic_names", Array(&Text)),
    field("subscribed_topic_regex", Text).since(1),
    field("server_assignor", Text),
    field("topic_partitions", Array(&Struct(&[field("topic_id", UUID), field("partitions", Array(&I32))]))),
];

const CONSUMER_GROUP_DESCRIBE: &[Field] =
    &[field("group_ids", Array(&Text)), field("include_authorized_operations", BOOL)];

const ADD_PARTITIONS_TO_TXN: &[Field] = &[
    field("transactions", Array(&Struct(EXTENDED_TRANSACTION))).since(4),
    field("transactional_id", Text).until(3),
    field("producer_id", I64).until(3),
    field("producer_epoch", I16).until(3),
    field("topics", ADDED_TOPICS).until(3),
];
const EXTENDED_TRANSACTION: &[Field] = &[
    field("transactional_id", Text),
    field("producer_id", I64),
    field("producer_epoch", I16),
    field("verify_only", BOOL),
    field("topics", ADDED_TOPICS),
];
const ADDED_TOPICS: Kind = Array(&Struct(&[field("name", Text), field("partitions", Array(&I32))]));

const ADD_OFFSETS_TO_TXN: &[Field] = &[
    field("transactional_id", Text),
    field("producer_id", I64),
    field("producer_epoch", I16),
    field("group_id", Text),
];

const END_TXN: &[Field] = &[
    field("transactional_id", Text),
    field("producer_id", I64),
    field("producer_epoch", I16),
    field("committed", BOOL),
];

const TXN_OFFSET_COMMIT: &[Field] = &[
    field("transactional_id", Text),
    field("group_id", Text),
    field("producer_id", I64),
    field("producer_epoch", I16),
    field("generation_id", I32).since(3),
    field("member_id", Text).since(3),
    field("group_instance_id", Text).since(3),
    field("topics", Array(&Struct(&[field("name", Text), field("partitions", Array(&Struct(PENDING_PARTITION)))]))),
];
const PENDING_PARTITION: &[Field] = &[
    field("partition_index", I32),
    field("committed_offset", I64),
    field("committed_leader_epoch", I32).since(2),
    field("committed_metadata", Text),
];

const DESCRIBE_TRANSACTIONS: &[Field] = &[field("transactional_ids", Array(&Text))];

const LIST_TRANSACTIONS: &[Field] = &[
    field("state_filters", Array(&Text)),
    field("producer_id_filters", Array(&I64)),
    field("duration_filter", I64).since(1),
    field("transactional_id_pattern", Text).since(2),
];

const NAMED_PARTITIONS: Kind = Array(&Struct(&[field("name", Text), field("partitions", Array(&I32))]));
const ALTER_REASSIGNMENTS: &[Field] = &[
    field("timeout_ms", I32),
    field("allow_replication_factor_change", BOOL).since(1),
    field("topics", Array(&Struct(&[field("name", Text), field("partitions", Array(&Struct(REASSIGNED_PARTITION)))]))),
];
const REASSIGNED_PARTITION: &[Field] = &[field("partition_index", I32), field("replicas", Array(&I32))];
const LIST_REASSIGNMENTS: &[Field] = &[field("timeout_ms", I32), field("topics", NAMED_PARTITIONS)];
const DESCRIBE_LOG_DIRS: &[Field] = &[field("topics", NAMED_PARTITIONS)];
const ALTER_LOG_DIRS: &[Field] =
    &[field("dirs", Array(&Struct(&[field("path", Text), field("topics", NAMED_PARTITIONS)])))];

const DESCRIBE_QUOTAS: &[Field] = &[
    field("components", Array(&Struct(&[field("entity_type", Text), field("match_type", I8), field("match", Text)]))),
    field("strict", BOOL),
];
const ALTER_QUOTAS: &[Field] = &[field("entries", Array(&Struct(QUOTA_ENTRY))), field("validate_only", BOOL)];
const QUOTA_ENTRY: &[Field] = &[
    field("entity", Array(&Struct(&[field("entity_type", Text), field("entity_name", Text)]))),
    field("ops", Array(&Struct(&[field("key", Text), field("value", I64), field("remove", BOOL)]))),
];
const LIST_CONFIG_RESOURCES: &[Field] = &[field("resource_types", Array(&I8)).since(1)];

const UNREGISTER_BROKER: &[Field] = &[field("broker_id", I32)];
const FEATURE_UPDATE: &[Field] = &[
    field("feature", Text),
    field("max_version_level", I16),
    field("allow_downgrade", BOOL).until(0),
    field("upgrade_type", I8).since(1),
];
const UPDATE_FEATURES: &[Field] = &[
    field("timeout_ms", I32),
    field("feature_updates", Array(&Struct(FEATURE_UPDATE))),
    field("validate_only", BOOL).since(1),
];
const ADD_VOTER: &[Field] = &[
    field("cluster_id", Text),
    field("timeout_ms", I32),
    field("voter_id", I32),
    field("voter_directory_id", UUID),
    field("listeners", Array(&Struct(&[field("name", Text), field("host", Text), field("port", I16)]))),
];
const REMOVE_VOTER: &[Field] = &[field("cluster_id", Text), field("voter_id", I32), field("voter_directory_id", UUID)];

const SASL_HANDSHAKE: &[Field] = &[field("mechanism", Text)];
const SASL_AUTHENTICATE: &[Field] = &[field("auth_bytes", Blob)];
/// An entry, or a filter of entries.
const ACL: &[Field] = &[
    field("resource_type", I8),
    field("resource_name", Text),
    field("pattern_type", I8),
    field("principal", Text),
    field("host", Text),
    field("operation", I8),
    field("permission_type", I8),
];
const ACLS: &[Field] = &[field("acls", Array(&Struct(ACL)))];
const DESCRIBE_CREDENTIALS: &[Field] = &[field("users", Array(&Struct(&[field("name", Text)])))];
const ALTER_CREDENTIALS: &[Field] = &[
    field("deletions", Array(&Struct(&[field("name", Text), field("mechanism", I8)]))),
    field("upsertions", Array(&Struct(CREDENTIAL))),
];
const CREDENTIAL: &[Field] = &[
    field("name", Text),
    field("mechanism", I8),
    field("iterations", I32),
    field("salt", Blob),
    field("salted_password", Blob),
];
