//! What has become of each partition of a request, and the response that says so.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{BrokerId, ProduceResponse};
use smallvec::SmallVec;

use crate::api::Call;
use crate::api::convert::{OwnedTopicKey, text, topic_name};
use crate::api::hints::{Hints, deserves_hint};
use crate::metadata::Image;
use crate::protocol::output::Output;
use crate::protocol::produce::{Stored, put_successes};
use crate::protocol::validate::Refusal;
use crate::replica::Appended;
use crate::shard::{AppendReply, Deferred, Ticket};
use crate::types::{ErrorCode, Id, ShardId};

const STORAGE_ERROR_FROM: i16 = 4;
const HINTS_FROM: i16 = 10;
const ABORTABLE_FROM: i16 = 11;
const NO_ROOM_FOR_PRODUCER: &str =
    "The partition has no memory for a new producer until others have gone idle; send the batch again.";

/// Each with the number of its partitions.
pub type Topics = SmallVec<[(OwnedTopicKey<Box<str>>, usize); 1]>;

pub enum Failure {
    Code(ErrorCode),
    Explained(Box<Refusal>),
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Explained(Box::new(refusal))
    }
}

impl Failure {
    /// As a client of this version knows it.
    fn code(&self, version: i16) -> ErrorCode {
        match *self {
            Self::Code(ErrorCode::KafkaStorageError) if version < STORAGE_ERROR_FROM => ErrorCode::NotLeaderOrFollower,
            Self::Code(ErrorCode::TransactionAbortable) if version < ABORTABLE_FROM => ErrorCode::InvalidTxnState,
            // librdkafka would not retry that.
            Self::Code(ErrorCode::ThrottlingQuotaExceeded) => ErrorCode::NotEnoughReplicas,
            Self::Code(code) => code,
            Self::Explained(ref refusal) => refusal.code,
        }
    }
}

pub enum Outcome {
    Awaited(ShardId, Ticket<AppendReply>),
    Deferred(ShardId, Box<Deferred>),
    Stored(Appended),
    Failed(Failure),
}

pub struct Results {
    version: i16,
    throttle_ms: i32,
    topics: Topics,
    /// By index, for all topics in turn.
    partitions: SmallVec<[(i32, Outcome); 1]>,
    /// The owners of the partitions from here on have replied.
    unsettled: usize,
    /// Of those replies, some are deferrals, and some of these hold their batches.
    has_deferred: bool,
    has_unstored: bool,
}

impl Results {
    pub fn new(call: &Call, topics: Topics, partitions: usize) -> Self {
        let partitions = SmallVec::with_capacity(partitions);
        let (version, throttle_ms) = (call.version, call.throttle_ms);
        Self { version, throttle_ms, topics, partitions, unsettled: 0, has_deferred: false, has_unstored: false }
    }

    pub fn push(&mut self, index: i32, outcome: Outcome) {
        self.partitions.push((index, outcome));
        self.unsettled += 1;
    }

    /// The memory that it takes. A topic may come without partitions.
    pub fn tracking_bytes(&self) -> usize {
        self.partitions.len().max(self.topics.len()) * super::BYTES_PER_PARTITION
    }

    pub fn has_deferred(&self) -> bool {
        self.has_deferred
    }

    pub fn holds_batches(&self) -> bool {
        self.has_unstored
    }

    /// Ready once every owner has replied.
    pub fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // From the end, which is likely to be last, so that the task is woken once.
        while let Some((_, outcome)) = self.partitions[..self.unsettled].last_mut() {
            if let Outcome::Awaited(shard, ticket) = outcome {
                *outcome = match ready!(Pin::new(ticket).poll(cx)) {
                    AppendReply::Done(result) => {
                        result.map_or_else(|code| Outcome::Failed(code.into()), Outcome::Stored)
                    }
                    AppendReply::Deferred(deferred) => {
                        self.has_deferred = true;
                        self.has_unstored |= matches!(*deferred, Deferred::Unstored(_));
                        Outcome::Deferred(*shard, deferred)
                    }
                };
            }
            self.unsettled -= 1;
        }
        Poll::Ready(())
    }

    pub fn replace_deferred(&mut self, mut replace: impl FnMut(ShardId, Deferred) -> Outcome) {
        (self.unsettled, self.has_deferred, self.has_unstored) = (self.partitions.len(), false, false);
        for (_, outcome) in &mut self.partitions {
            *outcome = match std::mem::replace(outcome, Outcome::Failed(ErrorCode::RequestTimedOut.into())) {
                Outcome::Deferred(shard, deferred) => replace(shard, *deferred),
                other => other,
            };
        }
    }

    pub fn first_error(&self) -> Option<ErrorCode> {
        self.partitions.iter().find_map(|(_, outcome)| match outcome {
            Outcome::Failed(failure) => Some(failure.code(self.version)),
            _ => None,
        })
    }

    /// When the slowest batch was appended, and when the leader had synced it.
    pub fn milestones(&self) -> Option<(Duration, Duration)> {
        self.stored().map(|(_, batch)| (batch.appended_at, batch.synced_at)).max_by_key(|&(_, synced_at)| synced_at)
    }

    fn stored(&self) -> impl Iterator<Item = (i32, &Appended)> {
        self.partitions.iter().filter_map(|(index, outcome)| match outcome {
            Outcome::Stored(appended) => Some((*index, appended)),
            _ => None,
        })
    }

    /// For when every batch is stored.
    pub fn push_successes(&self, correlation_id: i32, out: &mut Output) -> Result<()> {
        let topics = self.topics.iter().map(|(label, count)| (label.key(), *count));
        let partitions = self.stored().map(|(index, &Appended { base_offset, log_append_time, log_start, .. })| {
            Stored { index, base_offset, log_append_time, log_start }
        });
        out.push_written::<ProduceResponse>(correlation_id, self.version, |body| {
            put_successes(body, self.version, self.throttle_ms, topics, partitions);
        })
    }

    pub fn push_with_errors(
        &self,
        correlation_id: i32,
        cluster: &Image,
        listener: &str,
        out: &mut Output,
    ) -> Result<()> {
        let mut answers = self.partitions.iter().map(|(index, outcome)| self.answer(*index, outcome));
        let topic = |(label, count): &(OwnedTopicKey<Box<str>>, usize)| {
            let topic =
                TopicProduceResponse::default().with_partition_responses(answers.by_ref().take(*count).collect());
            match label {
                OwnedTopicKey::Name(name) => topic.with_name(topic_name(name)),
                OwnedTopicKey::Id(id) => topic.with_topic_id(id.0),
            }
        };
        let mut response = ProduceResponse::default().with_responses(self.topics.iter().map(topic).collect());
        response.throttle_time_ms = self.throttle_ms;
        if self.version >= HINTS_FROM {
            add_hints(&mut response, cluster, listener);
        }
        out.push_response(correlation_id, self.version, &response)
    }

    fn answer(&self, index: i32, outcome: &Outcome) -> PartitionProduceResponse {
        let answer = PartitionProduceResponse::default().with_index(index);
        let failure = match outcome {
            Outcome::Awaited(..) | Outcome::Deferred(..) => unreachable!("only a settled request is answered"),
            Outcome::Failed(failure) => failure,
            Outcome::Stored(batch) => {
                let answer = answer.with_base_offset(batch.base_offset.0).with_log_start_offset(batch.log_start.0);
                return answer.with_log_append_time_ms(batch.log_append_time.unwrap_or(-1));
            }
        };
        let answer = answer.with_base_offset(-1).with_error_code(failure.code(self.version).code());
        let refusal = match failure {
            Failure::Explained(refusal) => refusal,
            Failure::Code(ErrorCode::ThrottlingQuotaExceeded) => {
                return answer.with_error_message(Some(text(NO_ROOM_FOR_PRODUCER)));
            }
            Failure::Code(_) => return answer,
        };
        let record_error = |(index, message): &(i32, String)| {
            let error = BatchIndexAndErrorMessage::default().with_batch_index(*index);
            error.with_batch_index_error_message(Some(text(message)))
        };
        let answer = answer.with_error_message(Some(text(&refusal.message)));
        answer.with_record_errors(refusal.record_errors.iter().map(record_error).collect())
    }
}

fn add_hints(response: &mut ProduceResponse, cluster: &Image, listener: &str) {
    let mut hints = None;
    for topic in &mut response.responses {
        for answer in topic.partition_responses.iter_mut().filter(|answer| deserves_hint(answer.error_code)) {
            let hints = hints.get_or_insert_with(|| Hints::new(cluster));
            if let Some((leader, epoch)) = hints.leader_of(&topic.name, Id(topic.topic_id), answer.index) {
                (answer.current_leader.leader_id, answer.current_leader.leader_epoch) = (BrokerId(leader.0), epoch.0);
            }
        }
    }
    for (broker, endpoint) in hints.into_iter().flat_map(|hints| hints.addresses(listener)) {
        let node =
            NodeEndpoint::default().with_node_id(BrokerId(broker.id.0)).with_rack(broker.rack.as_deref().map(text));
        response.node_endpoints.push(node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()));
    }
}
