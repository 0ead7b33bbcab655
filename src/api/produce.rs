//! Produce. Topic ids replace names in version 13. With acks=0 nothing is answered, and a failure closes the
//! connection. Consecutive produces overlap, so this handler is split into a start and a poll.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, BrokerId, ProduceRequest, ProduceResponse};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::answer::Answer;
use super::hints::{Hints, deserves_hint};
use super::shapes::{millis, text};
use super::usage::Served;
use super::{Access, Api, Call, Caller, Fatal};
use crate::config::TopicConfig;
use crate::env::Env;
use crate::metadata::{Image, Topic};
use crate::protocol::output::Output;
use crate::protocol::validate::{Checked, Refusal, Verdict, validate};
use crate::replica::{Acks, Claim};
use crate::security::acl::{Operation, Resource};
use crate::security::audit::Occasion;
use crate::shard::{Reply, Request, Route, Ticket, TopicView, View};
use crate::types::{ErrorCode, Id, ShardId};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;
const TOPIC_IDS_FROM: i16 = 13;
const STORAGE_ERROR_FROM: i16 = 4;
const HINTS_FROM: i16 = 10;
const ABORTABLE_FROM: i16 = 11;
const ADDS_PARTITIONS_FROM: i16 = 12;

/// The bytes of decompression that one request may cost the reactor: about a millisecond.
const INLINE_WORK: usize = 2 << 20;
/// Past either of these, the rest of a request gets an error that clients retry.
const MAX_WORK: usize = 1 << 30;
const MAX_REWRITTEN_BYTES: usize = 32 << 20;
/// What tracking one partition of a request costs in memory, roughly.
const BYTES_PER_PARTITION: usize = 512;

/// A partition's place in the response.
type Slot = (usize, usize);

/// A request that has been validated, of which nothing has been sent yet.
struct Prepared {
    acks: Acks,
    claim: Option<Arc<Claim>>,
    wants_answer: bool,
    response: ProduceResponse,
    batches: SmallVec<[(Slot, Route, Checked); 1]>,
    partitions: usize,
    effort: Effort,
}

/// A request whose batches are on their way to disk.
pub struct Produce {
    version: i16,
    correlation_id: i32,
    wants_answer: bool,
    response: ProduceResponse,
    received: Duration,
    milestones: Option<(Duration, Duration)>,
    /// Polled from the end.
    waiting: SmallVec<[(Slot, Ticket); 1]>,
    /// The memory that it holds.
    pub weight: usize,
    /// The bytes that starting it took the reactor through.
    pub work: usize,
    /// The shard that owns all its partitions, if one does.
    pub owner: Option<ShardId>,
}

impl<E: Env> Api<E> {
    /// Gives `None`, having changed nothing, if the request must be served alone because it is slow to validate.
    pub fn start_produce(&self, call: &Call, caller: &Caller) -> Result<Option<Produce>, Fatal> {
        let (view, effort) = (self.shard.view(), Effort::new(true));
        let access = caller.access(&view, Occasion::Request(ApiKey::Produce));
        let prepared = prepare(call.decode()?, call.version, &view, &access, self.shard.env.wall_ms(), effort);
        Ok(prepared.map(|prepared| self.send(call, prepared)))
    }

    /// Validates on an ordinary thread.
    pub async fn start_produce_slowly(&self, call: &Call, caller: &Caller) -> Result<Produce, Fatal> {
        let (request, version, view, now_ms) =
            (call.decode()?, call.version, self.shard.view(), self.shard.env.wall_ms());
        let access = caller.access(&view, Occasion::Request(ApiKey::Produce)).detached();
        let validate = move || prepare(request, version, &view, &access, now_ms, Effort::new(false));
        Ok(self.send(call, self.shard.env.offload(validate).await.expect("only a reactor gives up on a request")))
    }

    fn send(&self, call: &Call, prepared: Prepared) -> Produce {
        let Prepared { acks, claim, wants_answer, mut response, batches, partitions, effort } = prepared;
        response.set_throttle(call.throttle_ms);
        let first = batches.first().map(|(_, route, _)| route.shard);
        let owner = first.filter(|&shard| batches.iter().all(|(_, route, _)| route.shard == shard));
        let append = |(slot, route, batch): (_, Route, Checked)| {
            let request = match claim.as_ref().filter(|_| batch.header.is_transactional()) {
                Some(claim) => Request::AppendInTransaction(route.id, batch, acks, claim.clone()),
                None => Request::Append(route.id, batch, acks),
            };
            (slot, self.shard.ask(route.shard, request))
        };
        let weight = call.body.len() + effort.rewritten_bytes + (1 + partitions) * BYTES_PER_PARTITION;
        let (version, correlation_id, waiting) =
            (call.version, call.correlation_id, batches.into_iter().map(append).collect());
        let (received, work) = (call.received, weight + effort.work);
        Produce {
            version,
            correlation_id,
            wants_answer,
            response,
            received,
            milestones: None,
            waiting,
            weight,
            work,
            owner,
        }
    }
}

/// What validating a request has cost so far.
struct Effort {
    on_reactor: bool,
    work: usize,
    rewritten_bytes: usize,
}

impl Effort {
    fn new(on_reactor: bool) -> Self {
        Self { on_reactor, work: 0, rewritten_bytes: 0 }
    }

    /// Gives `None` if the batch is too much for a reactor.
    fn validate(
        &mut self,
        records: &Bytes,
        config: &TopicConfig,
        version: i16,
        now_ms: i64,
    ) -> Option<Result<Checked, Refusal>> {
        if self.work > MAX_WORK || self.rewritten_bytes > MAX_REWRITTEN_BYTES {
            let message = "The batches before this one took all the decompression that one request may; send it again.";
            return Some(Err(Refusal::new(ErrorCode::RequestTimedOut, message)));
        }
        let allowed = if self.on_reactor { INLINE_WORK - self.work } else { usize::MAX };
        let mut left = allowed;
        let verdict = validate(records, config, version, now_ms, &mut left);
        self.work += allowed - left;
        match verdict {
            Verdict::TooSlow => None,
            Verdict::Refused(refusal) => Some(Err(refusal)),
            Verdict::Accepted(batch) => {
                self.rewritten_bytes += if batch.bytes.as_ptr() == records.as_ptr() { 0 } else { batch.bytes.len() };
                Some(Ok(batch))
            }
        }
    }
}

fn prepare(
    request: ProduceRequest,
    version: i16,
    view: &View,
    access: &Access,
    now_ms: i64,
    mut effort: Effort,
) -> Option<Prepared> {
    let mut response = ProduceResponse::default().with_responses(Vec::with_capacity(request.topic_data.len()));
    let partitions = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let (mut batches, mut seen) = (SmallVec::new(), FxHashSet::default());
    let claim = request
        .transactional_id
        .as_ref()
        .map(|id| Arc::new(Claim { transactional_id: Arc::from(id.as_str()), adds: version >= ADDS_PARTITIONS_FROM }));
    let may_transact = request
        .transactional_id
        .as_ref()
        .map_or(Ok(()), |id| access.check(Operation::Write, Resource::TransactionalId(id)));
    for (topic_at, data) in request.topic_data.into_iter().enumerate() {
        let topic = if matches!(request.acks, -1..=1) {
            may_transact.and_then(|()| writable(view, access, &data, version))
        } else {
            Err(ErrorCode::InvalidRequiredAcks)
        };
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1);
            match topic.and_then(|topic| Ok((topic, topic.route(partition.index)?))) {
                Err(code) => answer.error_code = code.code(),
                Ok((_, route)) if partitions > 1 && !seen.insert(route.id) => {
                    refuse(
                        &mut answer,
                        Refusal::new(ErrorCode::InvalidRequest, "A request has one batch for a partition."),
                    );
                }
                Ok((topic, route)) => {
                    match effort.validate(&partition.records.unwrap_or_default(), &topic.config, version, now_ms)? {
                        Err(refusal) => refuse(&mut answer, refusal),
                        Ok(batch) if batch.header.is_transactional() && claim.is_none() => {
                            let message = "The batch is transactional, and the request has no transactional id.";
                            refuse(&mut answer, Refusal::new(ErrorCode::TransactionalIdAuthorizationFailed, message));
                        }
                        Ok(batch) => batches.push(((topic_at, answers.len()), route, batch)),
                    }
                }
            }
            answers.push(answer);
        }
        let answer = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        response.responses.push(answer.with_partition_responses(answers));
    }
    let acks = if request.acks == -1 { Acks::All { timeout: millis(request.timeout_ms) } } else { Acks::Leader };
    Some(Prepared { acks, claim, wants_answer: request.acks != 0, response, batches, partitions, effort })
}

fn writable<'a>(
    view: &'a View,
    access: &Access,
    data: &TopicProduceData,
    version: i16,
) -> Result<&'a TopicView, ErrorCode> {
    let topic = match version {
        TOPIC_IDS_FROM.. => access.topic_with_id(Operation::Write, view, Id(data.topic_id)),
        _ => access.topic_named(Operation::Write, view, &data.name),
    }?;
    if Topic::is_internal(&topic.topic.name) { Err(ErrorCode::InvalidTopicException) } else { Ok(topic) }
}

fn refuse(answer: &mut PartitionProduceResponse, refusal: Refusal) {
    let record_error = |(index, message): (i32, String)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(message.into()))
    };
    answer.error_code = refusal.code.code();
    answer.error_message = Some(text(&refusal.message));
    answer.record_errors = refusal.record_errors.into_iter().map(record_error).collect();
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

impl Produce {
    /// Once every partition has its result, adds the response to `out`.
    pub fn poll_finish<E: Env>(
        &mut self,
        cx: &mut Context<'_>,
        api: &Api<E>,
        caller: &Caller,
        out: &mut Output,
    ) -> Poll<Result<(), Fatal>> {
        while let Some(((topic, partition), ticket)) = self.waiting.last_mut() {
            let Reply::Appended(result) = ready!(Pin::new(ticket).poll(cx)) else { unreachable!("an append's reply") };
            let answer = &mut self.response.responses[*topic].partition_responses[*partition];
            match result {
                Ok(appended) => {
                    answer.base_offset = appended.base_offset.0;
                    answer.log_append_time_ms = appended.log_append_time.unwrap_or(-1);
                    answer.log_start_offset = appended.log_start.0;
                    if self.milestones.is_none_or(|(_, synced_at)| synced_at < appended.synced_at) {
                        self.milestones = Some((appended.appended_at, appended.synced_at));
                    }
                }
                Err(ErrorCode::KafkaStorageError) if self.version < STORAGE_ERROR_FROM => {
                    answer.error_code = ErrorCode::NotLeaderOrFollower.code();
                }
                Err(ErrorCode::TransactionAbortable) if self.version < ABORTABLE_FROM => {
                    answer.error_code = ErrorCode::InvalidTxnState.code();
                }
                Err(code) => answer.error_code = code.code(),
            }
            self.waiting.pop();
        }
        let (error, len_before) = (self.response.first_error(), out.len());
        let outcome = if self.wants_answer {
            if self.version >= HINTS_FROM && error != 0 {
                add_hints(&mut self.response, &api.shard.cluster(), &caller.listener);
            }
            let pushed = out.push_response(self.correlation_id, self.version, &self.response);
            pushed.map_err(|error| Fatal::Coding(ApiKey::Produce, error))
        } else {
            ErrorCode::try_from_code(error).map_or(Ok(()), |code| Err(Fatal::Unanswerable(code)))
        };
        let (received, milestones, bytes) = (self.received, self.milestones, out.len() - len_before);
        api.note_served(caller, Served { api: ApiKey::Produce, received, bytes, error, milestones });
        Poll::Ready(outcome)
    }
}
