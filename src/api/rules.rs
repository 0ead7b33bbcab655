//! What each request needs. One that has no rule here is not served.

use kafka_protocol::messages::ApiKey;

use super::access::Access;
use super::refusals::refuse_whole;
use super::{Call, Fatal};
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};

#[derive(Clone, Copy)]
pub enum Rule {
    /// Anyone who has authenticated.
    Open,
    /// Checked before the handler runs.
    Cluster(Operation),
    /// The handler checks each resource that the request names, or that its answer would.
    EachResource,
}

pub fn rule(api: ApiKey) -> Option<Rule> {
    use ApiKey::*;
    Some(match api {
        ApiVersions | SaslHandshake | SaslAuthenticate | DescribeCluster => Rule::Open,

        DescribeAcls | DescribeLogDirs | DescribeQuorum | DescribeUserScramCredentials | ListPartitionReassignments => {
            Rule::Cluster(Operation::Describe)
        }
        CreateAcls
        | DeleteAcls
        | AlterUserScramCredentials
        | AlterPartitionReassignments
        | AlterReplicaLogDirs
        | ElectLeaders
        | UnregisterBroker
        | UpdateFeatures
        | AddRaftVoter
        | RemoveRaftVoter => Rule::Cluster(Operation::Alter),
        DescribeClientQuotas | ListConfigResources => Rule::Cluster(Operation::DescribeConfigs),
        AlterClientQuotas => Rule::Cluster(Operation::AlterConfigs),
        WriteTxnMarkers => Rule::Cluster(Operation::ClusterAction),

        Produce
        | Fetch
        | ListOffsets
        | OffsetForLeaderEpoch
        | Metadata
        | DescribeTopicPartitions
        | DescribeProducers
        | CreateTopics
        | CreatePartitions
        | DeleteTopics
        | DeleteRecords
        | DescribeConfigs
        | AlterConfigs
        | IncrementalAlterConfigs
        | FindCoordinator
        | JoinGroup
        | SyncGroup
        | Heartbeat
        | LeaveGroup
        | ConsumerGroupHeartbeat
        | ConsumerGroupDescribe
        | DescribeGroups
        | ListGroups
        | DeleteGroups
        | OffsetCommit
        | OffsetFetch
        | OffsetDelete
        | InitProducerId
        | AddPartitionsToTxn
        | AddOffsetsToTxn
        | EndTxn
        | TxnOffsetCommit
        | DescribeTransactions
        | ListTransactions => Rule::EachResource,
        _ => return None,
    })
}

/// The answer to a request that must not reach its handler.
pub fn refusal(call: &Call, rule: Option<Rule>, access: &Access) -> Result<Option<Output>, Fatal> {
    match rule.ok_or(Fatal::NotServed { key: call.api as i16, version: call.version })? {
        Rule::Open | Rule::EachResource => Ok(None),
        // An operator who aborts a transaction by hand need not have a node's rights.
        _ if call.api == ApiKey::WriteTxnMarkers && access.may(Operation::Alter, Resource::Cluster) => Ok(None),
        Rule::Cluster(operation) => {
            access.require(operation, Resource::Cluster).err().map(|why| refuse_whole(call, why)).transpose()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::SERVED;

    #[test]
    fn every_served_api_has_a_rule_and_the_docs_state_it() {
        let page = include_str!("../../docs/authorization.md");
        for (api, _) in SERVED {
            let rule = rule(*api).unwrap_or_else(|| panic!("{api:?} is served, but has no rule"));
            let names_it = |row: &&str| {
                row.split('|').nth(1).is_some_and(|cell| cell.split([' ', ',']).any(|word| word == format!("{api:?}")))
            };
            let row = page.lines().find(names_it).unwrap_or_else(|| panic!("docs/authorization.md lacks {api:?}"));
            if let Rule::Cluster(operation) = rule {
                assert!(row.contains(&format!("| {operation:?} on the cluster")), "{api:?} needs {operation:?}: {row}");
            }
        }
    }
}
