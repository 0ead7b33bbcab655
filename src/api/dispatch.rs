//! From a call to its handler.

use std::time::Duration;

use futures_util::future::{Either, join_all, ready};
use kafka_protocol::messages::ApiKey;

use super::answer::Answer;
use super::usage::Served;
use super::*;
use crate::controller::{Command, Forwarded, Outcome, Rejection};
use crate::protocol::output::Output;
use crate::security::audit::Occasion;
use crate::security::sasl::Refusal;

/// A response with more entries than this is built on an ordinary thread.
pub(super) const INLINE_ENTRIES: usize = 500;
pub(super) const BYTES_PER_ENTRY: usize = 64;
/// A few bytes of these can ask for megabytes that the shards hold. OffsetFetch takes its turn by itself.
const COLLECTING: [ApiKey; 7] = {
    use ApiKey::*;
    [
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

pub(super) fn in_name_of(access: &Access, command: Command) -> Command {
    Command::Forwarded(Forwarded { principal: access.subject.principal.clone(), command: Box::new(command) })
}

impl<E: Env> Api<E> {
    /// Serves any request but Produce, alone on its connection.
    pub async fn serve(&self, call: Call, caller: &Caller) -> Result<Output, Fatal> {
        let (api, received) = (call.api, call.received);
        // A fetch says for itself how long it may wait, and a join is as slow as the group's slowest member.
        caller.patience.set(if call.may_wait() { Duration::MAX } else { Duration::ZERO });
        let _turn = if COLLECTING.contains(&api) { Some(self.backlog.turn_to_collect().await) } else { None };
        let out = self.dispatch(call, caller).await?;
        self.shard.env.now();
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
            ApiKey::Fetch => self.fetch(&call, caller).await,
            ApiKey::Metadata => self.metadata(call, caller, access).await,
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
            ApiKey::SyncGroup => call.answer(self.sync_group(call.decode()?, version, access).await),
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
        self.shard.command(in_name_of(access, command))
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
