//! Produce. Topic ids replace names in version 13. With acks=0 nothing is answered, and a failure closes the
//! connection. Consecutive produces overlap, so this handler is split into a start and a poll. A request is
//! refused, and its timeout runs, only once it is the first in flight on its connection.

mod prepare;
mod results;

use std::task::{Context, Poll, ready};
use std::time::Duration;

use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};

use self::prepare::{Conditions, Prepared, prepare};
use self::results::{Outcome, Results};
use super::prelude::*;
use super::usage::Served;
use crate::replica::{Acks, PipelinePosition};
use crate::security::audit::RequestKind;
use crate::shard::{Append, AwaitCommit, Deferred, Withdraw};
use crate::types::ShardId;

/// What tracking one partition of a request costs in memory, roughly.
const BYTES_PER_PARTITION: usize = 512;

/// A request whose batches are on their way to disk.
pub struct Produce {
    correlation_id: i32,
    wants_answer: bool,
    results: Results,
    is_delayed: bool,
    received: Duration,
    timeout: Duration,
    weight: usize,
    work: usize,
    owner: Option<ShardId>,
}

/// Unless the request has begun, nothing has changed.
pub enum Start {
    Begun(Produce),
    /// Some of it would be refused now, so it must wait for the requests before it.
    OutOfTurn,
    /// It is slow to validate, and must be served alone.
    TooSlow,
}

impl Handler for ProduceRequest {
    const VERSIONS: RangeInclusive<i16> = 3..=13;
    const SHAPE: Shape = shape! {
        transactional_id: string,
        acks: i16,
        timeout_ms: i32,
        topic_data: [{
            name: string until 12,
            topic_id: uuid since 13,
            partition_data: [{ index: i32, records: bytes }],
        }],
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(_: &Api<E>, _: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        unreachable!("produces overlap, so a connection gives them to `start_produce`")
    }
}

impl_answer! { ProduceResponse, errors: responses.partition_responses.error_code }

impl<E: Env> Api<E> {
    pub fn start_produce(&self, call: &Call, caller: &Caller, position: PipelinePosition) -> Result<Start, Fatal> {
        let (view, now_ms) = (self.shard.view(), self.shard.env.recent_wall_ms());
        let access = caller.access(&view, RequestKind::Request(ApiKey::Produce));
        let conditions = Conditions { version: call.version, view: &view, access: &access, now_ms, on_reactor: true };
        Ok(match prepare(&call.body, conditions).map_err(uncodable)? {
            None => Start::TooSlow,
            Some(prepared) if position.is_behind() && prepared.has_refusal() => Start::OutOfTurn,
            Some(prepared) => Start::Begun(self.send(call, prepared, position)),
        })
    }

    /// Validates on an ordinary thread. No other request may be in flight on the connection.
    pub async fn start_produce_slowly(
        &self,
        call: &Call,
        caller: &Caller,
        position: PipelinePosition,
    ) -> Result<Produce, Fatal> {
        let (body, version, view, now_ms) =
            (call.body.clone(), call.version, self.shard.view(), self.shard.env.wall_ms());
        let access = caller.access(&view, RequestKind::Request(ApiKey::Produce)).detached();
        let validate =
            move || prepare(&body, Conditions { version, view: &view, access: &access, now_ms, on_reactor: false });
        let prepared = self.shard.env.offload(validate).await.map_err(uncodable)?;
        // Appends take their time from this reading.
        self.shard.env.now();
        Ok(self.send(call, prepared.expect("only a reactor gives up on a request"), position))
    }

    fn send(&self, call: &Call, prepared: Prepared, position: PipelinePosition) -> Produce {
        let Prepared { acks, transaction, wants_answer, topics, partitions, rewritten_bytes, work } = prepared;
        let mut shards = partitions.iter().filter_map(|(_, batch)| Some(batch.as_ref().ok()?.0.shard));
        let owner = shards.next().filter(|&first| shards.all(|shard| shard == first));
        let mut results = Results::new(call, topics, partitions.len());
        for (index, batch) in partitions {
            let outcome = batch.map_or_else(Outcome::Failed, |(route, batch)| {
                let transaction = transaction.as_ref().filter(|_| batch.header.is_transactional()).cloned();
                let append = Append { id: route.id, batch, acks, transaction, position };
                Outcome::Awaited(route.shard, self.shard.ask(route.shard, append))
            });
            results.push(index, outcome);
        }
        let weight = call.body.len() + rewritten_bytes + BYTES_PER_PARTITION + results.tracking_bytes();
        Produce {
            correlation_id: call.correlation_id,
            wants_answer,
            results,
            is_delayed: false,
            received: call.received,
            timeout: if let Acks::All { timeout } = acks { timeout } else { Duration::ZERO },
            weight,
            work: weight + work,
            owner,
        }
    }
}

fn uncodable(error: anyhow::Error) -> Fatal {
    Fatal::Coding(ApiKey::Produce, error)
}

impl Produce {
    /// The memory that it holds.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The bytes that starting it took the reactor through.
    pub fn work(&self) -> usize {
        self.work
    }

    /// The shard that owns all its partitions, if one does.
    pub fn owner(&self) -> Option<ShardId> {
        self.owner
    }

    /// It has had to ask again, so it waits for followers or was refused.
    pub fn is_delayed(&self) -> bool {
        self.is_delayed
    }

    /// Ready once every owner has replied. No batch is in memory then, unless it was sent back, so the weight falls.
    pub fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.results.poll_replies(cx));
        if !self.results.holds_batches() {
            self.weight = self.results.tracking_bytes();
        }
        Poll::Ready(())
    }

    /// For the first request in flight on a connection, which it became at `since`. Ready once it can be answered.
    pub fn poll_settled<E: Env>(&mut self, api: &Api<E>, since: Duration, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.poll_replies(cx));
            if !self.results.has_deferred() {
                return Poll::Ready(());
            }
            let deadline = since.max(self.received) + self.timeout;
            // Appends take their time from this reading.
            api.shard.env.now();
            self.results.replace_deferred(|shard, deferred| {
                let ticket = match deferred {
                    Deferred::Unstored(append) => {
                        api.shard.ask(shard, Append { position: append.position.again(), ..append })
                    }
                    Deferred::Uncommitted(id, batch) => api.shard.ask(shard, AwaitCommit { id, batch, deadline }),
                };
                Outcome::Awaited(shard, ticket)
            });
            self.is_delayed = true;
        }
    }

    /// For when nobody is left to tell, once every owner has replied. What was not stored by now never is.
    pub fn give_up<E: Env>(&mut self, api: &Api<E>) {
        self.results.replace_deferred(|shard, deferred| {
            if let Deferred::Unstored(Append { id, position, .. }) = deferred {
                drop(api.shard.ask(shard, Withdraw(id, position)));
            }
            Outcome::Failed(ErrorCode::RequestTimedOut.into())
        });
    }

    /// Adds the response of a settled request to `out`.
    pub fn finish<E: Env>(&self, api: &Api<E>, caller: &Caller, out: &mut Output) -> Result<(), Fatal> {
        let (error, len_before) = (self.results.first_error(), out.len());
        let outcome = match error {
            _ if !self.wants_answer => error.map_or(Ok(()), |code| Err(Fatal::Unanswerable(code))),
            None => self.results.push_successes(self.correlation_id, out).map_err(uncodable),
            Some(_) => {
                let cluster = api.shard.cluster();
                self.results.push_with_errors(self.correlation_id, &cluster, &caller.listener, out).map_err(uncodable)
            }
        };
        let (received, milestones, bytes) = (self.received, self.results.milestones(), out.len() - len_before);
        let error = error.map_or(0, |code: ErrorCode| code.code());
        api.note_served(caller, Served { api: ApiKey::Produce, received, bytes, error, milestones });
        outcome
    }
}
