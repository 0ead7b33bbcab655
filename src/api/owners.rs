//! Sends each partition's part of a request to the shard that owns it, one message to a shard.

use std::collections::BTreeMap;

use super::Api;
use crate::env::Env;
use crate::shard::Message;
use crate::types::{ErrorCode, ShardId};

impl<E: Env> Api<E> {
    /// Gives one result for each query, in order. A query that is an error already stays one.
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
