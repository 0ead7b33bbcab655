//! Produce. Topic ids replace names in version 13. With acks=0 nothing is answered, and a failure closes the
//! connection. Consecutive produces overlap, so this handler is split into a start and a poll.

mod prepare;
mod results;

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use self::prepare::{Prepared, Setting, prepare};
use self::results::{Outcome, Results};
use super::usage::Served;
use super::{Api, Call, Caller, Fatal};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::audit::Occasion;
use crate::shard::{Reply, Request};
use crate::types::{ErrorCode, ShardId};

pub const VERSIONS: RangeInclusive<i16> = 3..=13;

/// What tracking one partition of a request costs in memory, roughly.
const BYTES_PER_PARTITION: usize = 512;

/// A request whose batches are on their way to disk.
pub struct Produce {
    correlation_id: i32,
    wants_answer: bool,
    results: Results,
    /// The partitions from here on have their outcomes.
    unsettled: usize,
    received: Duration,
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
        let (view, now_ms) = (self.shard.view(), self.shard.env.recent_wall_ms());
        let access = caller.access(&view, Occasion::Request(ApiKey::Produce));
        let setting = Setting { version: call.version, view: &view, access: &access, now_ms, on_reactor: true };
        Ok(prepare(&call.body, setting).map_err(uncodable)?.map(|prepared| self.send(call, prepared)))
    }

    /// Validates on an ordinary thread.
    pub async fn start_produce_slowly(&self, call: &Call, caller: &Caller) -> Result<Produce, Fatal> {
        let (body, version, view, now_ms) =
            (call.body.clone(), call.version, self.shard.view(), self.shard.env.wall_ms());
        let access = caller.access(&view, Occasion::Request(ApiKey::Produce)).detached();
        let validate =
            move || prepare(&body, Setting { version, view: &view, access: &access, now_ms, on_reactor: false });
        let prepared = self.shard.env.offload(validate).await.map_err(uncodable)?;
        // Appends take their time from this reading.
        self.shard.env.now();
        Ok(self.send(call, prepared.expect("only a reactor gives up on a request")))
    }

    fn send(&self, call: &Call, prepared: Prepared) -> Produce {
        let Prepared { acks, claim, wants_answer, topics, partitions, rewritten_bytes, work } = prepared;
        let mut shards = partitions.iter().filter_map(|(_, batch)| Some(batch.as_ref().ok()?.0.shard));
        let owner = shards.next().filter(|&first| shards.all(|shard| shard == first));
        let (unsettled, mut results) = (partitions.len(), Results::new(call, topics, partitions.len()));
        for (index, batch) in partitions {
            let outcome = batch.map_or_else(Outcome::Failed, |(route, batch)| {
                let request = match claim.as_ref().filter(|_| batch.header.is_transactional()) {
                    Some(claim) => Request::AppendInTransaction(route.id, batch, acks, claim.clone()),
                    None => Request::Append(route.id, batch, acks),
                };
                Outcome::Awaited(self.shard.ask(route.shard, request))
            });
            results.partitions.push((index, outcome));
        }
        let weight =
            call.body.len() + rewritten_bytes + (1 + unsettled.max(results.topic_count())) * BYTES_PER_PARTITION;
        let (correlation_id, received, work) = (call.correlation_id, call.received, weight + work);
        Produce { correlation_id, wants_answer, results, unsettled, received, weight, work, owner }
    }
}

fn uncodable(error: anyhow::Error) -> Fatal {
    Fatal::Coding(ApiKey::Produce, error)
}

impl Produce {
    /// Ready once every partition has its outcome.
    pub fn poll_settled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // From the end, which is likely to be last, so that the task is woken once.
        while let Some((_, outcome)) = self.results.partitions[..self.unsettled].last_mut() {
            if let Outcome::Awaited(ticket) = outcome {
                let Reply::Appended(result) = ready!(Pin::new(ticket).poll(cx)) else {
                    unreachable!("an append's reply")
                };
                *outcome = result.map_or_else(|code| Outcome::Failed(code.into()), Outcome::Stored);
            }
            self.unsettled -= 1;
        }
        Poll::Ready(())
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
