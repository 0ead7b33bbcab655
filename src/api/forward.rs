//! Passes the parts of a request on: commands to the controller, and partitions to the shards that own them.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{Access, Api};
use crate::controller::{Command, Forwarded, Outcome, Rejection};
use crate::env::Env;
use crate::shard::Message;
use crate::types::{ErrorCode, ShardId};

const AT_ONCE: usize = 256;
/// A command is decided in one turn of the controller's reactor.
pub(super) const ITEMS_PER_COMMAND: usize = 500;

pub(super) fn in_name_of(access: &Access, command: Command) -> Command {
    Command::Forwarded(Forwarded { principal: access.subject.principal.clone(), command: Box::new(command) })
}

/// One for each of a command's `count` items, also if it has failed as a whole.
pub(super) fn verdicts_of(outcome: Result<Outcome, Rejection>, count: usize) -> Vec<Result<(), Rejection>> {
    match outcome {
        Ok(Outcome::Verdicts(verdicts)) if verdicts.len() == count => verdicts,
        other => vec![other.map(drop); count],
    }
}

impl<E: Env> Api<E> {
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
        self.join_in_batches(commands.into_iter().map(async |command| self.forward(access, command?).await)).await
    }

    /// As `join_all`, but only so many are under way at once, and other tasks get a turn in between.
    pub(super) async fn join_in_batches<F: Future>(&self, futures: impl Iterator<Item = F>) -> Vec<F::Output> {
        let (mut futures, mut outputs) = (futures.peekable(), Vec::new());
        loop {
            outputs.extend(join_all(futures.by_ref().take(AT_ONCE)).await);
            if futures.peek().is_none() {
                return outputs;
            }
            self.shard.env.yield_now().await;
        }
    }

    /// Sends one message to a shard, and gives one result for each query, in order. An error stays one.
    pub(super) async fn ask_owners<Query, Answer: 'static, M: Message<Reply = Vec<Result<Answer, ErrorCode>>>>(
        &self,
        queries: impl IntoIterator<Item = Result<(ShardId, Query), ErrorCode>>,
        request: impl Fn(Vec<Query>) -> M,
    ) -> impl Iterator<Item = Result<Answer, ErrorCode>> {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        let mut send_to = |(shard, query)| {
            by_shard.entry(shard).or_default().push(query);
            shard
        };
        let owners: Vec<_> = queries.into_iter().map(|query| query.map(&mut send_to)).collect();
        let ask = |(shard, queries)| (shard, self.shard.ask(shard, request(queries)));
        let mut replies = BTreeMap::new();
        for (shard, ticket) in by_shard.into_iter().map(ask).collect::<Vec<_>>() {
            replies.insert(shard, ticket.await.into_iter());
        }
        owners.into_iter().map(move |owner| {
            replies.get_mut(&owner?).and_then(Iterator::next).expect("a shard answers each of its queries")
        })
    }
}
