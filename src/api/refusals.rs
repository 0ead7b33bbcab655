//! The answers to requests that are refused as a whole. Some responses have a place for that, and others only one for
//! each item.

use kafka_protocol::messages::*;

use super::shapes::verdict;
use super::{Call, Fatal};
use crate::controller::Rejection;
use crate::protocol::output::Output;

pub fn refuse_whole(call: &Call, why: Rejection) -> Result<Output, Fatal> {
    let (code, message) = verdict::<()>(&Err(why));
    macro_rules! failed {
        ($kind:ty) => {
            <$kind>::default().with_error_code(code).with_error_message(message.clone())
        };
    }
    match call.api {
        ApiKey::AddRaftVoter => call.answer(failed!(AddRaftVoterResponse)),
        ApiKey::AlterPartitionReassignments => call.answer(failed!(AlterPartitionReassignmentsResponse)),
        ApiKey::DescribeAcls => call.answer(failed!(DescribeAclsResponse)),
        ApiKey::DescribeClientQuotas => call.answer(failed!(DescribeClientQuotasResponse).with_entries(None)),
        ApiKey::DescribeCluster => call.answer(failed!(DescribeClusterResponse)),
        ApiKey::DescribeLogDirs => call.answer(DescribeLogDirsResponse::default().with_error_code(code)),
        ApiKey::DescribeQuorum => call.answer(failed!(DescribeQuorumResponse)),
        ApiKey::DescribeUserScramCredentials => call.answer(failed!(DescribeUserScramCredentialsResponse)),
        ApiKey::ListConfigResources => call.answer(ListConfigResourcesResponse::default().with_error_code(code)),
        ApiKey::ListPartitionReassignments => call.answer(failed!(ListPartitionReassignmentsResponse)),
        ApiKey::RemoveRaftVoter => call.answer(failed!(RemoveRaftVoterResponse)),
        ApiKey::UnregisterBroker => call.answer(failed!(UnregisterBrokerResponse)),
        ApiKey::UpdateFeatures => call.answer(failed!(UpdateFeaturesResponse)),
        ApiKey::CreateAcls => {
            let count = call.decode::<CreateAclsRequest>()?.creations.len();
            let results = vec![failed!(create_acls_response::AclCreationResult); count];
            call.answer(CreateAclsResponse::default().with_results(results))
        }
        ApiKey::DeleteAcls => {
            let count = call.decode::<DeleteAclsRequest>()?.filters.len();
            let results = vec![failed!(delete_acls_response::DeleteAclsFilterResult); count];
            call.answer(DeleteAclsResponse::default().with_filter_results(results))
        }
        ApiKey::AlterClientQuotas => {
            let entries = call.decode::<AlterClientQuotasRequest>()?.entries.into_iter().map(|entry| {
                failed!(alter_client_quotas_response::EntryData).with_entity(super::client_quotas::echoed(entry))
            });
            call.answer(AlterClientQuotasResponse::default().with_entries(entries.collect()))
        }
        ApiKey::AlterUserScramCredentials => {
            use alter_user_scram_credentials_response::AlterUserScramCredentialsResult as UserResult;
            let AlterUserScramCredentialsRequest { deletions, upsertions, .. } = call.decode()?;
            let users = deletions.into_iter().map(|it| it.name).chain(upsertions.into_iter().map(|it| it.name));
            let results =
                super::group::distinct(users.collect()).into_iter().map(|user| failed!(UserResult).with_user(user));
            call.answer(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
        }
        ApiKey::AlterReplicaLogDirs => call.answer(moves_refused(call.decode()?, code)),
        ApiKey::ElectLeaders => call.answer(elections_refused(call.decode()?, call.version, code)),
        ApiKey::WriteTxnMarkers => call.answer(markers_refused(call.decode()?, code)),
        other => Err(Fatal::NotServed { key: other as i16, version: call.version }),
    }
}

fn moves_refused(request: AlterReplicaLogDirsRequest, code: i16) -> AlterReplicaLogDirsResponse {
    use alter_replica_log_dirs_response::{AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult};
    let refused = AlterReplicaLogDirPartitionResult::default().with_error_code(code);
    let topics = request.dirs.into_iter().flat_map(|dir| dir.topics).map(|topic| {
        let partitions = topic.partitions.into_iter().map(|index| refused.clone().with_partition_index(index));
        AlterReplicaLogDirTopicResult::default().with_topic_name(topic.name).with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}

fn elections_refused(request: ElectLeadersRequest, version: i16, code: i16) -> ElectLeadersResponse {
    use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
    let refused = PartitionResult::default().with_error_code(code).with_error_message(None);
    let topics = request.topic_partitions.into_iter().flatten().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|index| refused.clone().with_partition_id(index));
        ReplicaElectionResult::default().with_topic(topic.topic).with_partition_result(partitions.collect())
    });
    // Version 0 has no error of its own.
    let response = ElectLeadersResponse::default().with_error_code(if version > 0 { code } else { 0 });
    response.with_replica_election_results(topics.collect())
}

fn markers_refused(request: WriteTxnMarkersRequest, code: i16) -> WriteTxnMarkersResponse {
    use write_txn_markers_response::*;
    let refused = WritableTxnMarkerPartitionResult::default().with_error_code(code);
    let markers = request.markers.into_iter().map(|marker| {
        let topics = marker.topics.into_iter().map(|topic| {
            let partitions =
                topic.partition_indexes.into_iter().map(|index| refused.clone().with_partition_index(index));
            WritableTxnMarkerTopicResult::default().with_name(topic.name).with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
