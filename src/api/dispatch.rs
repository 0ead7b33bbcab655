//! From a frame to its handler. One table here says which requests and versions are served.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, join_all, ready};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::answer::Answer;
use super::usage::Served;
use super::*;
use crate::controller::{Command, Forwarded, Outcome, Rejection};
use crate::protocol::guard::{self, Measure, ShapeError};
use crate::protocol::output::Output;
use crate::security::audit::Occasion;
use crate::security::sasl::Refusal;

pub const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
    (ApiKey::Produce, produce::VERSIONS),
    (ApiKey::Fetch, fetch::VERSIONS),
    (ApiKey::ListOffsets, list_offsets::VERSIONS),
    (ApiKey::Metadata, metadata::VERSIONS),
    (ApiKey::FindCoordinator, find_coordinator::VERSIONS),
    (ApiKey::ApiVersions, api_versions::VERSIONS),
    (ApiKey::SaslHandshake, sasl_handshake::VERSIONS),
    (ApiKey::SaslAuthenticate, sasl_authenticate::VERSIONS),
    (ApiKey::CreateTopics, create_topics::VERSIONS),
    (ApiKey::DeleteTopics, delete_topics::VERSIONS),
    (ApiKey::DeleteRecords, delete_records::VERSIONS),
    (ApiKey::InitProducerId, init_producer_id::VERSIONS),
    (ApiKey::OffsetForLeaderEpoch, offset_for_leader_epoch::VERSIONS),
    (ApiKey::DescribeConfigs, describe_configs::VERSIONS),
    (ApiKey::AlterConfigs, alter_configs::VERSIONS),
    (ApiKey::CreatePartitions, create_partitions::VERSIONS),
    (ApiKey::ElectLeaders, elect_leaders::VERSIONS),
    (ApiKey::IncrementalAlterConfigs, alter_configs::INCREMENTAL_VERSIONS),
    (ApiKey::DescribeCluster, describe_cluster::VERSIONS),
    (ApiKey::DescribeProducers, describe_producers::VERSIONS),
    (ApiKey::WriteTxnMarkers, write_txn_markers::VERSIONS),
    (ApiKey::DescribeQuorum, describe_quorum::VERSIONS),
    (ApiKey::DescribeTopicPartitions, describe_topic_partitions::VERSIONS),
    (ApiKey::AlterPartitionReassignments, reassignments::ALTER_VERSIONS),
    (ApiKey::ListPartitionReassignments, reassignments::LIST_VERSIONS),
    (ApiKey::DescribeLogDirs, log_dirs::DESCRIBE_VERSIONS),
    (ApiKey::AlterReplicaLogDirs, log_dirs::ALTER_VERSIONS),
    (ApiKey::DescribeClientQuotas, client_quotas::VERSIONS),
    (ApiKey::AlterClientQuotas, client_quotas::VERSIONS),
    (ApiKey::DescribeAcls, acls::VERSIONS),
    (ApiKey::CreateAcls, acls::VERSIONS),
    (ApiKey::DeleteAcls, acls::VERSIONS),
    (ApiKey::DescribeUserScramCredentials, scram_credentials::VERSIONS),
    (ApiKey::AlterUserScramCredentials, scram_credentials::VERSIONS),
    (ApiKey::ListConfigResources, list_config_resources::VERSIONS),
    (ApiKey::UnregisterBroker, unregister_broker::VERSIONS),
    (ApiKey::UpdateFeatures, features::VERSIONS),
    (ApiKey::AddRaftVoter, voters::VERSIONS),
    (ApiKey::RemoveRaftVoter, voters::VERSIONS),
    (ApiKey::OffsetCommit, group::offset_commit::VERSIONS),
    (ApiKey::OffsetFetch, group::offset_fetch::VERSIONS),
    (ApiKey::JoinGroup, group::join_group::VERSIONS),
    (ApiKey::Heartbeat, group::heartbeat::VERSIONS),
    (ApiKey::LeaveGroup, group::leave_group::VERSIONS),
    (ApiKey::SyncGroup, group::sync_group::VERSIONS),
    (ApiKey::DescribeGroups, group::describe_groups::VERSIONS),
    (ApiKey::ListGroups, group::list_groups::VERSIONS),
    (ApiKey::DeleteGroups, group::delete_groups::VERSIONS),
    (ApiKey::OffsetDelete, group::offset_delete::VERSIONS),
    (ApiKey::ConsumerGroupHeartbeat, group::consumer_group_heartbeat::VERSIONS),
    (ApiKey::ConsumerGroupDescribe, group::consumer_group_describe::VERSIONS),
    (ApiKey::AddPartitionsToTxn, transaction::add_partitions_to_txn::VERSIONS),
    (ApiKey::AddOffsetsToTxn, transaction::add_offsets_to_txn::VERSIONS),
    (ApiKey::EndTxn, transaction::end_txn::VERSIONS),
    (ApiKey::TxnOffsetCommit, transaction::txn_offset_commit::VERSIONS),
    (ApiKey::DescribeTransactions, transaction::describe_transactions::VERSIONS),
    (ApiKey::ListTransactions, transaction::list_transactions::VERSIONS),
];

/// A response with more entries than this is built on an ordinary thread.
const INLINE_ENTRIES: usize = 500;
/// What an array item of a request takes once it is decoded and has its place in the response, roughly.
const BYTES_PER_ITEM: usize = 256;
const BYTES_PER_ENTRY: usize = 64;
/// A few bytes of these can ask for megabytes that the shards hold.
const COLLECTING: [ApiKey; 8] = {
    use ApiKey::*;
    [
        OffsetFetch,
        ListGroups,
        DescribeGroups,
        ConsumerGroupDescribe,
        ListTransactions,
        DescribeTransactions,
        DescribeProducers,
        DescribeLogDirs,
    ]
};
const COMMANDS_AT_ONCE: usize = 256;

/// Why a connection is closed. The protocol has no way to answer these.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("a request is too short to have a header")]
    NoHeader,
    #[error("version {version} of API {key} is not served")]
    NotServed { key: i16, version: i16 },
    #[error("a {0:?} request is malformed: {1}")]
    Shape(ApiKey, ShapeError),
    #[error("a {0:?} request or its response cannot be coded: {1}")]
    Coding(ApiKey, anyhow::Error),
    #[error("a produce with acks=0 failed with {0:?}, which only closing can tell the client")]
    Unanswerable(crate::types::ErrorCode),
}

/// The version to code a message as. ListOffsets 11 is newer than kafka-protocol, and has the fields of 10.
fn layout(api: ApiKey, version: i16) -> i16 {
    if api == ApiKey::ListOffsets { version.min(10) } else { version }
}

/// A request whose shape has been checked.
pub struct Call {
    pub api: ApiKey,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
    /// Read only for the requests that make a group's member.
    pub(super) client_id: Option<Arc<str>>,
    pub(super) body: Bytes,
    items: usize,
    pub(super) received: Duration,
    pub(super) throttle_ms: i32,
}

impl Call {
    pub fn parse(mut frame: Bytes) -> Result<Self, Fatal> {
        let &[k0, k1, v0, v1, c0, c1, c2, c3] = frame.first_chunk().ok_or(Fatal::NoHeader)?;
        let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        let (api, versions) =
            SERVED.iter().find(|(api, _)| *api as i16 == key).ok_or(Fatal::NotServed { key, version })?;
        let Measure { body_start, items } = match api {
            _ if versions.contains(&version) => {
                guard::measure(*api, layout(*api, version), &frame).map_err(|e| Fatal::Shape(*api, e))?
            }
            ApiKey::ApiVersions => Measure { body_start: frame.len(), items: 0 },
            _ => return Err(Fatal::NotServed { key, version }),
        };
        let is_membership = matches!(api, ApiKey::JoinGroup | ApiKey::ConsumerGroupHeartbeat);
        let client_id = is_membership.then(|| guard::client_id(&frame)).flatten().map(Arc::from);
        bytes::Buf::advance(&mut frame, body_start);
        let correlation_id = i32::from_be_bytes([c0, c1, c2, c3]);
        Ok(Self {
            api: *api,
            version,
            correlation_id,
            client_id,
            body: frame,
            items,
            received: Duration::ZERO,
            throttle_ms: 0,
        })
    }

    pub fn body_len(&self) -> usize {
        self.body.len()
    }

    /// The memory that serving it takes, apart from what the broker adds to the answer.
    pub fn weight(&self) -> usize {
        self.body.len() + self.items * BYTES_PER_ITEM
    }

    /// Whether the answer may wait for records or for other clients.
    pub fn may_wait(&self) -> bool {
        matches!(self.api, ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup)
    }

    /// Lets go of the receive buffer that this request shares with others, since it may be held for long.
    pub fn detach(&mut self) {
        if !self.body.is_unique() {
            self.body = Bytes::copy_from_slice(&self.body);
        }
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, Fatal> {
        R::decode(&mut self.body.clone(), layout(self.api, self.version))
            .map_err(|error| Fatal::Coding(self.api, error))
    }

    pub(super) fn answer(&self, mut response: impl Answer) -> Result<Output, Fatal> {
        let mut out = Output::default();
        response.set_throttle(self.throttle_ms);
        out.error = response.first_error();
        let pushed = out.push_response(self.correlation_id, layout(self.api, self.version), &response);
        pushed.map(|()| out).map_err(|error| Fatal::Coding(self.api, error))
    }
}

impl<E: Env> Api<E> {
    /// Serves any request but Produce, alone on its connection.
    pub async fn serve(&self, call: Call, caller: &Caller) -> Result<Output, Fatal> {
        let (api, received) = (call.api, call.received);
        // A fetch says for itself how long it may wait, and a join is as slow as the group's slowest member.
        caller.patience.set(if call.may_wait() { Duration::MAX } else { Duration::ZERO });
        let is_rationed = !call.may_wait();
        if let Some(wait) = caller.appetite.wait(api, received) {
            caller.patience.set(wait);
            self.shard.env.sleep(wait).await;
        }
        let _turn = if COLLECTING.contains(&api) { Some(self.backlog.turn_to_collect().await) } else { None };
        let out = self.dispatch(call, caller).await?;
        if is_rationed {
            self.ration.charge(&caller.appetite, api, out.len(), || self.shard.env.now());
        }
        self.note_served(caller, Served { api, received, bytes: out.len(), error: out.error, milestones: None });
        Ok(out)
    }

    /// Also served before authentication, when there is nobody to charge it to.
    pub fn api_versions(&self, call: Call) -> Result<Output, Fatal> {
        let listener = api_versions::Listener::Broker { epoch: self.shard.broker_epoch };
        api_versions::serve(call, SERVED, listener, &self.shard.config, self.shard.view().image.level)
    }

    async fn dispatch(&self, call: Call, caller: &Caller) -> Result<Output, Fatal> {
        let (version, listener) = (call.version, &*caller.listener);
        let access = caller.access(&self.shard.view(), Occasion::Request(call.api));
        let access = &*access;
        if let Some(refusal) = rules::refusal(&call, rules::rule(call.api), access)? {
            return Ok(refusal);
        }
        match call.api {
            ApiKey::Fetch => self.fetch(&call, caller, access).await,
            ApiKey::Metadata => self.metadata(call, listener, access).await,
            ApiKey::DescribeConfigs => self.describe_configs(call, access).await,
            ApiKey::SaslHandshake => sasl_handshake::serve(&call, None).map(|(out, _)| out),
            ApiKey::SaslAuthenticate => sasl_authenticate::answer(&call, Err(Refusal::OutOfTurn)),
            ApiKey::ApiVersions => self.api_versions(call),
            ApiKey::ListOffsets => call.answer(self.list_offsets(call.decode()?, version, access).await),
            ApiKey::OffsetForLeaderEpoch => call.answer(self.offset_for_leader_epoch(call.decode()?, access).await),
            ApiKey::FindCoordinator => {
                call.answer(self.find_coordinator(call.decode()?, version, listener, access).await)
            }
            ApiKey::CreateTopics => self.create_topics(call, access).await,
            ApiKey::ElectLeaders => self.elect_leaders(call, access).await,
            ApiKey::DescribeProducers => self.describe_producers(call, access).await,
            ApiKey::WriteTxnMarkers => call.answer(self.write_txn_markers(call.decode()?).await),
            ApiKey::DeleteTopics => call.answer(self.delete_topics(call.decode()?, version, access).await),
            ApiKey::DeleteRecords => call.answer(self.delete_records(call.decode()?, access).await),
            ApiKey::AlterConfigs => call.answer(self.alter_configs(call.decode()?, access).await),
            ApiKey::IncrementalAlterConfigs => {
                call.answer(self.incremental_alter_configs(call.decode()?, access).await)
            }
            ApiKey::InitProducerId => call.answer(self.init_producer_id(call.decode()?, version, access).await),
            ApiKey::CreatePartitions => call.answer(self.create_partitions(call.decode()?, access).await),
            ApiKey::DescribeCluster => call.answer(self.describe_cluster(&call.decode()?, listener, access)),
            ApiKey::DescribeQuorum => call.answer(self.describe_quorum(&call.decode()?, version).await),
            ApiKey::DescribeTopicPartitions => self.describe_topic_partitions(call, listener, access).await,
            ApiKey::OffsetCommit => call.answer(self.offset_commit(&call, access).await?),
            ApiKey::OffsetFetch => self.offset_fetch(call, access).await,
            ApiKey::OffsetDelete => call.answer(self.offset_delete(call.decode()?, access).await),
            ApiKey::JoinGroup => call.answer(self.join_group(&call, access).await?),
            ApiKey::SyncGroup => call.answer(self.sync_group(call.decode()?, access).await),
            ApiKey::Heartbeat => call.answer(self.heartbeat(call.decode()?, access).await),
            ApiKey::LeaveGroup => call.answer(self.leave_group(call.decode()?, version, access).await),
            ApiKey::ListGroups => self.list_groups(call, access).await,
            ApiKey::DescribeGroups => {
                let groups = self.describe_groups(call.decode()?, version, access).await;
                self.respond_with(call, groups).await
            }
            ApiKey::DeleteGroups => call.answer(self.delete_groups(call.decode()?, access).await),
            ApiKey::ConsumerGroupHeartbeat => call.answer(self.consumer_group_heartbeat(&call, access).await?),
            ApiKey::ConsumerGroupDescribe => {
                let groups = self.consumer_group_describe(call.decode()?, access).await;
                self.respond_with(call, groups).await
            }
            ApiKey::AddPartitionsToTxn => {
                call.answer(self.add_partitions_to_txn(call.decode()?, version, access).await)
            }
            ApiKey::AddOffsetsToTxn => call.answer(self.add_offsets_to_txn(call.decode()?, version, access).await),
            ApiKey::EndTxn => call.answer(self.end_txn(call.decode()?, version, access).await),
            ApiKey::TxnOffsetCommit => call.answer(self.txn_offset_commit(call.decode()?, version, access).await),
            ApiKey::DescribeTransactions => self.describe_transactions(call, access).await,
            ApiKey::ListTransactions => self.list_transactions(call, access).await,
            ApiKey::AlterPartitionReassignments => self.alter_partition_reassignments(call, access).await,
            ApiKey::ListPartitionReassignments => self.list_partition_reassignments(call).await,
            ApiKey::DescribeLogDirs => self.describe_log_dirs(call).await,
            ApiKey::AlterReplicaLogDirs => call.answer(self.alter_replica_log_dirs(call.decode()?).await),
            ApiKey::DescribeClientQuotas => self.describe_client_quotas(call).await,
            ApiKey::AlterClientQuotas => call.answer(self.alter_client_quotas(call.decode()?, access).await),
            ApiKey::DescribeAcls | ApiKey::CreateAcls | ApiKey::DeleteAcls => self.serve_acls(call, access).await,
            ApiKey::DescribeUserScramCredentials => self.describe_scram_credentials(call).await,
            ApiKey::AlterUserScramCredentials => {
                call.answer(self.alter_scram_credentials(call.decode()?, access).await)
            }
            ApiKey::ListConfigResources => self.list_config_resources(call).await,
            ApiKey::UnregisterBroker => call.answer(self.unregister_broker(call.decode()?, access).await),
            ApiKey::UpdateFeatures => call.answer(self.update_features(call.decode()?, version, access).await),
            ApiKey::AddRaftVoter | ApiKey::RemoveRaftVoter => {
                voters::serve(&call, &self.shard.view().image, async |change| self.change_voters(change, access).await)
                    .await
            }
            other => unreachable!("{other:?} is in the table of served requests, but has no handler"),
        }
    }

    /// Builds and encodes a response of about `entries` items, off the reactor if that would hold it up.
    pub(super) async fn respond_sized<R: Answer>(
        &self,
        call: Call,
        entries: usize,
        build: impl FnOnce() -> R + Send + 'static,
    ) -> Result<Output, Fatal> {
        if entries <= INLINE_ENTRIES {
            return call.answer(build());
        }
        let _turn = self.backlog.turn_to_build().await;
        self.shard.env.offload_gently(move || call.answer(build())).await
    }

    /// As `respond_sized`, for a response whose size lies in its clients' bytes.
    async fn respond_with<R: Answer + Send + 'static>(&self, call: Call, response: R) -> Result<Output, Fatal> {
        let entries = response.compute_size(call.version).unwrap_or(0) / BYTES_PER_ENTRY;
        self.respond_sized(call, entries, || response).await
    }

    /// Sends the controller a command in a client's name.
    pub(super) fn forward(
        &self,
        access: &Access,
        command: Command,
    ) -> impl Future<Output = Result<Outcome, Rejection>> + use<E> {
        let (principal, command) = (access.subject.principal.clone(), Box::new(command));
        self.shard.command(Command::Forwarded(Forwarded { principal, command }))
    }

    /// Gives each command's outcome, or the rejection that stood in its place.
    pub(super) async fn run_commands(
        &self,
        access: &Access,
        commands: impl IntoIterator<Item = Result<Command, Rejection>>,
    ) -> Vec<Result<Outcome, Rejection>> {
        let (mut commands, mut outcomes) = (commands.into_iter().peekable(), Vec::new());
        while commands.peek().is_some() {
            let sent = commands.by_ref().take(COMMANDS_AT_ONCE).map(|command| match command {
                Ok(command) => Either::Left(self.forward(access, command)),
                Err(rejection) => Either::Right(ready(Err(rejection))),
            });
            outcomes.extend(join_all(sent).await);
            self.shard.env.yield_now().await;
        }
        outcomes
    }
}
