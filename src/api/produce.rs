//! Produce. Topic ids replace names in version 13. With acks=0 nothing is answered, and a failure closes the
//! connection. Consecutive produces overlap, so this handler is split into a start and a poll.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use smallvec::SmallVec;

use super::shapes::text;
use super::{Api, Call, Fatal};
use crate::env::Env;
use crate::metadata::Topic;
use crate::protocol::output::Output;
use crate::protocol::validate::{Checked, Refusal, Verdict, validate};
use crate::shard::{Reply, Request, Route, Ticket, TopicView, View};
use crate::types::{ErrorCode, Id, ShardId};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;
const TOPIC_IDS_FROM: i16 = 13;
const STORAGE_ERROR_FROM: i16 = 4;

/// The bytes of decompression that one request may cost the reactor: about a millisecond.
const INLINE_WORK: usize = 2 << 20;
/// What tracking one partition of a request costs in memory, roughly.
const BYTES_PER_PARTITION: usize = 512;

/// A partition's place in the response.
type Slot = (usize, usize);

/// A request that has been validated, of which nothing has been sent yet.
struct Prepared {
    wants_answer: bool,
    response: ProduceResponse,
    batches: SmallVec<[(Slot, Route, Checked); 1]>,
    partitions: usize,
}

/// A request whose batches are on their way to disk.
pub struct Produce {
    version: i16,
    correlation_id: i32,
    wants_answer: bool,
    response: ProduceResponse,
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
    pub fn start_produce(&self, call: &Call) -> Result<Option<Produce>, Fatal> {
        let mut work = INLINE_WORK;
        let prepared = prepare(call.decode()?, call.version, &self.shard.view(), self.shard.env.wall_ms(), &mut work);
        Ok(prepared.map(|prepared| self.send(call, prepared, INLINE_WORK - work)))
    }

    pub(super) async fn produce_slowly(&self, call: &Call, out: &mut Output) -> Result<(), Fatal> {
        let (request, version, view, now_ms) =
            (call.decode()?, call.version, self.shard.view(), self.shard.env.wall_ms());
        let validate = move || prepare(request, version, &view, now_ms, &mut { usize::MAX });
        let prepared = self.shard.env.offload(validate).await.expect("no request outlasts an endless budget");
        let mut produce = self.send(call, prepared, 0);
        std::future::poll_fn(|cx| produce.poll_finish(cx, out)).await
    }

    fn send(&self, call: &Call, prepared: Prepared, inflated: usize) -> Produce {
        let Prepared { wants_answer, response, batches, partitions } = prepared;
        let first = batches.first().map(|(_, route, _)| route.shard);
        let owner = first.filter(|&shard| batches.iter().all(|(_, route, _)| route.shard == shard));
        let append =
            |(slot, route, batch): (_, Route, _)| (slot, self.shard.ask(route.shard, Request::Append(route.id, batch)));
        let weight = call.body.len() + (1 + partitions) * BYTES_PER_PARTITION;
        let (version, correlation_id, waiting) =
            (call.version, call.correlation_id, batches.into_iter().map(append).collect());
        Produce { version, correlation_id, wants_answer, response, waiting, weight, work: weight + inflated, owner }
    }
}

fn prepare(request: ProduceRequest, version: i16, view: &View, now_ms: i64, work: &mut usize) -> Option<Prepared> {
    let mut response = ProduceResponse::default().with_responses(Vec::with_capacity(request.topic_data.len()));
    let (mut batches, mut partitions) = (SmallVec::new(), 0);
    for (topic_at, data) in request.topic_data.into_iter().enumerate() {
        let topic = if matches!(request.acks, -1..=1) {
            writable(view, &data, version)
        } else {
            Err(ErrorCode::InvalidRequiredAcks)
        };
        let mut answers = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1);
            match topic.and_then(|topic| Ok((topic, topic.route(partition.index)?))) {
                Err(code) => answer.error_code = code.code(),
                Ok((topic, route)) => {
                    match validate(&partition.records.unwrap_or_default(), &topic.config, version, now_ms, work) {
                        Verdict::TooSlow => return None,
                        Verdict::Refused(refusal) => refuse(&mut answer, refusal),
                        Verdict::Accepted(batch) if batch.header.is_transactional() => {
                            refuse(
                                &mut answer,
                                Refusal::new(ErrorCode::InvalidTxnState, "This broker has no transactions."),
                            );
                        }
                        Verdict::Accepted(batch) => batches.push(((topic_at, answers.len()), route, batch)),
                    }
                }
            }
            answers.push(answer);
        }
        partitions += answers.len();
        let answer = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        response.responses.push(answer.with_partition_responses(answers));
    }
    Some(Prepared { wants_answer: request.acks != 0, response, batches, partitions })
}

fn writable<'a>(view: &'a View, data: &TopicProduceData, version: i16) -> Result<&'a TopicView, ErrorCode> {
    let topic = if version >= TOPIC_IDS_FROM { view.by_id(Id(data.topic_id)) } else { view.by_name(&data.name) }?;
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

impl Produce {
    /// Once every partition has its result, adds the response to `out`.
    pub fn poll_finish(&mut self, cx: &mut Context<'_>, out: &mut Output) -> Poll<Result<(), Fatal>> {
        while let Some(((topic, partition), ticket)) = self.waiting.last_mut() {
            let Reply::Appended(result) = ready!(Pin::new(ticket).poll(cx)) else { unreachable!("an append's reply") };
            let answer = &mut self.response.responses[*topic].partition_responses[*partition];
            match result {
                Ok(appended) => {
                    answer.base_offset = appended.base_offset.0;
                    answer.log_append_time_ms = appended.log_append_time.unwrap_or(-1);
                    answer.log_start_offset = appended.log_start.0;
                }
                Err(ErrorCode::KafkaStorageError) if self.version < STORAGE_ERROR_FROM => {
                    answer.error_code = ErrorCode::NotLeaderOrFollower.code();
                }
                Err(code) => answer.error_code = code.code(),
            }
            self.waiting.pop();
        }
        if self.wants_answer {
            let pushed = out.push_response(self.correlation_id, self.version, &self.response);
            return Poll::Ready(pushed.map_err(|error| Fatal::Coding(ApiKey::Produce, error)));
        }
        let mut answers = self.response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let failure = answers.find_map(|answer| ErrorCode::try_from_code(answer.error_code));
        Poll::Ready(failure.map_or(Ok(()), |code| Err(Fatal::Unanswerable(code))))
    }
}
