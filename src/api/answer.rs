//! What all responses have in common, each in its own place: a throttle time, and error codes.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

pub trait Answer: Encodable + HeaderVersion {
    fn set_throttle(&mut self, _ms: i32) {}

    /// 0 if it has none.
    fn first_error(&self) -> i16;
}

/// A path leads through lists to an error code.
macro_rules! codes {
    ($value:ident, $code:ident) => { std::iter::once($value.$code) };
    ($value:ident, $list:ident . $($rest:ident).+) => { $value.$list.iter().flat_map(|item| codes!(item, $($rest).+)) };
}

macro_rules! answers {
    ($($response:ident $([$throttle:ident])?: $($($path:ident).+),+;)+) => {
        $(impl Answer for $response {
            $(fn set_throttle(&mut self, ms: i32) {
                self.$throttle = ms;
            })?

            fn first_error(&self) -> i16 {
                std::iter::empty()$(.chain(codes!(self, $($path).+)))+.find(|&code| code != 0).unwrap_or(0)
            }
        })+

        #[test]
        fn a_throttle_time_can_be_set_in_every_version() {
            use kafka_protocol::protocol::Message;
            $(for version in $response::VERSIONS.min..=$response::VERSIONS.max {
                let mut response = $response::default();
                let encodes = |response: &$response| response.encode(&mut Vec::new(), version).is_ok();
                let did_encode = encodes(&response);
                response.set_throttle(7);
                assert_eq!(encodes(&response), did_encode, "{} {version}", stringify!($response));
            })+
        }
    };
}

answers! {
    AddOffsetsToTxnResponse [throttle_time_ms]: error_code;
    AddPartitionsToTxnResponse [throttle_time_ms]: error_code, results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AddRaftVoterResponse [throttle_time_ms]: error_code;
    AlterClientQuotasResponse [throttle_time_ms]: entries.error_code;
    AlterConfigsResponse [throttle_time_ms]: responses.error_code;
    AlterPartitionReassignmentsResponse [throttle_time_ms]: error_code, responses.partitions.error_code;
    AlterReplicaLogDirsResponse [throttle_time_ms]: results.partitions.error_code;
    AlterUserScramCredentialsResponse [throttle_time_ms]: results.error_code;
    ApiVersionsResponse [throttle_time_ms]: error_code;
    ConsumerGroupDescribeResponse [throttle_time_ms]: groups.error_code;
    ConsumerGroupHeartbeatResponse [throttle_time_ms]: error_code;
    CreateAclsResponse [throttle_time_ms]: results.error_code;
    CreatePartitionsResponse [throttle_time_ms]: results.error_code;
    CreateTopicsResponse [throttle_time_ms]: topics.error_code;
    DeleteAclsResponse [throttle_time_ms]: filter_results.error_code;
    DeleteGroupsResponse [throttle_time_ms]: results.error_code;
    DeleteRecordsResponse [throttle_time_ms]: topics.partitions.error_code;
    DeleteTopicsResponse [throttle_time_ms]: responses.error_code;
    DescribeAclsResponse [throttle_time_ms]: error_code;
    DescribeClientQuotasResponse [throttle_time_ms]: error_code;
    DescribeClusterResponse [throttle_time_ms]: error_code;
    DescribeConfigsResponse [throttle_time_ms]: results.error_code;
    DescribeGroupsResponse [throttle_time_ms]: groups.error_code;
    DescribeLogDirsResponse [throttle_time_ms]: error_code, results.error_code;
    DescribeProducersResponse [throttle_time_ms]: topics.partitions.error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitionsResponse [throttle_time_ms]: topics.error_code;
    DescribeTransactionsResponse [throttle_time_ms]: transaction_states.error_code;
    DescribeUserScramCredentialsResponse [throttle_time_ms]: error_code, results.error_code;
    ElectLeadersResponse [throttle_time_ms]: error_code, replica_election_results.partition_result.error_code;
    EndTxnResponse [throttle_time_ms]: error_code;
    FetchResponse [throttle_time_ms]: error_code, responses.partitions.error_code;
    FindCoordinatorResponse [throttle_time_ms]: error_code, coordinators.error_code;
    HeartbeatResponse [throttle_time_ms]: error_code;
    IncrementalAlterConfigsResponse [throttle_time_ms]: responses.error_code;
    InitProducerIdResponse [throttle_time_ms]: error_code;
    JoinGroupResponse [throttle_time_ms]: error_code;
    LeaveGroupResponse [throttle_time_ms]: error_code, members.error_code;
    ListConfigResourcesResponse [throttle_time_ms]: error_code;
    ListGroupsResponse [throttle_time_ms]: error_code;
    ListOffsetsResponse [throttle_time_ms]: topics.partitions.error_code;
    ListPartitionReassignmentsResponse [throttle_time_ms]: error_code;
    ListTransactionsResponse [throttle_time_ms]: error_code;
    MetadataResponse [throttle_time_ms]: error_code, topics.error_code;
    OffsetCommitResponse [throttle_time_ms]: topics.partitions.error_code;
    OffsetDeleteResponse [throttle_time_ms]: error_code, topics.partitions.error_code;
    OffsetFetchResponse [throttle_time_ms]: error_code, topics.partitions.error_code, groups.error_code, groups.topics.partitions.error_code;
    OffsetForLeaderEpochResponse [throttle_time_ms]: topics.partitions.error_code;
    RemoveRaftVoterResponse [throttle_time_ms]: error_code;
    SaslAuthenticateResponse: error_code;
    SaslHandshakeResponse: error_code;
    SyncGroupResponse [throttle_time_ms]: error_code;
    TxnOffsetCommitResponse [throttle_time_ms]: topics.partitions.error_code;
    UnregisterBrokerResponse [throttle_time_ms]: error_code;
    UpdateFeaturesResponse [throttle_time_ms]: error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}
