//! Kafka's requests, one file for each. A handler routes and shapes the answer; the rules live further down.

mod access;
mod acls;
mod alter_configs;
mod answer;
mod api_versions;
mod auto_create;
mod call;
mod caller;
mod client_quotas;
mod convert;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod features;
mod fetch;
mod find_coordinator;
mod forward;
mod group;
mod handler;
mod hints;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod listener_view;
mod log_dirs;
mod metadata;
mod metadata_cache;
mod metadata_rate;
mod offset_for_leader_epoch;
mod operator;
mod prelude;
mod produce;
mod producer_ids;
mod reassignments;
mod response_budget;
pub mod sasl;
mod scram_credentials;
mod transaction;
mod unregister_broker;
mod usage;
mod voters;
mod write_txn_markers;

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

pub use self::access::Access;
use self::auto_create::AutoCreator;
pub use self::call::{Call, Fatal};
pub use self::caller::{ANONYMOUS, Caller};
pub use self::fetch::PoolId;
pub use self::handler::serve_as_controller;
use self::handler::{Handler, Spec, handlers};
use self::metadata_cache::MetadataCache;
pub use self::produce::{Produce, Start};
use self::producer_ids::ProducerIds;
pub use self::response_budget::ResponseBudget;
use self::usage::Usage;
use crate::controller::service::Service;
use crate::env::{Env, MemoryUse};
use crate::metrics::Sheet;
use crate::protocol::output::Output;
use crate::shard::Shard;

// Looked up, and listed by ApiVersions, in this order.
handlers! {
    ProduceRequest,
    FetchRequest,
    ListOffsetsRequest,
    MetadataRequest,
    FindCoordinatorRequest,
    ApiVersionsRequest,
    SaslHandshakeRequest,
    SaslAuthenticateRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
    DeleteRecordsRequest,
    InitProducerIdRequest,
    OffsetForLeaderEpochRequest,
    DescribeConfigsRequest,
    AlterConfigsRequest,
    CreatePartitionsRequest,
    ElectLeadersRequest,
    IncrementalAlterConfigsRequest,
    DescribeClusterRequest,
    DescribeProducersRequest,
    WriteTxnMarkersRequest,
    DescribeQuorumRequest,
    DescribeTopicPartitionsRequest,
    AlterPartitionReassignmentsRequest,
    ListPartitionReassignmentsRequest,
    DescribeLogDirsRequest,
    AlterReplicaLogDirsRequest,
    DescribeClientQuotasRequest,
    AlterClientQuotasRequest,
    DescribeAclsRequest,
    CreateAclsRequest,
    DeleteAclsRequest,
    DescribeUserScramCredentialsRequest,
    AlterUserScramCredentialsRequest,
    ListConfigResourcesRequest,
    UnregisterBrokerRequest,
    UpdateFeaturesRequest,
    AddRaftVoterRequest,
    RemoveRaftVoterRequest,
    OffsetCommitRequest,
    OffsetFetchRequest,
    JoinGroupRequest,
    HeartbeatRequest,
    LeaveGroupRequest,
    SyncGroupRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
    DeleteGroupsRequest,
    OffsetDeleteRequest,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupDescribeRequest,
    AddPartitionsToTxnRequest,
    AddOffsetsToTxnRequest,
    EndTxnRequest,
    TxnOffsetCommitRequest,
    DescribeTransactionsRequest,
    ListTransactionsRequest,
}

#[cfg(test)]
mod tests;

/// What the handlers of one shard share.
pub struct Api<E: Env> {
    shard: Rc<Shard<E>>,
    usage: Usage,
    responses: Rc<ResponseBudget>,
    pools: fetch::Pools,
    metadata_cache: MetadataCache,
    auto_creator: Rc<AutoCreator>,
    sessions: RefCell<fetch::Sessions>,
    producer_ids: Rc<ProducerIds>,
}

impl<E: Env> Api<E> {
    pub fn new(shard: Rc<Shard<E>>) -> Self {
        let slots = shard.config.fetch_session_slots.div_ceil(shard.shard_count());
        let memory = shard.config.shard_memory();
        Self {
            usage: Usage::default(),
            responses: Rc::new(ResponseBudget::new(memory)),
            pools: fetch::Pools::new(memory),
            metadata_cache: MetadataCache::new(memory),
            auto_creator: Rc::default(),
            sessions: RefCell::new(fetch::Sessions::new(slots, memory)),
            producer_ids: ProducerIds::start(&shard),
            shard,
        }
    }

    pub fn shard(&self) -> &Rc<Shard<E>> {
        &self.shard
    }

    pub fn responses(&self) -> &Rc<ResponseBudget> {
        &self.responses
    }

    pub fn pools(&self) -> &fetch::Pools {
        &self.pools
    }

    pub fn report(&self, sheet: &mut Sheet) {
        self.usage.report(sheet);
    }

    /// Fits the limits to what the process has left. Caches shrink a step with each call.
    pub fn note_memory_use(&self, memory: MemoryUse) {
        self.shard.fit_caches(memory);
        self.responses.note_memory_use(memory);
        self.pools.note_memory_use(memory);
        self.sessions.borrow_mut().note_memory_use(memory);
    }
}
