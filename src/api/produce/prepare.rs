//! Authorizes, routes and validates a request's batches. It changes nothing, so it can start again on another thread.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::results::{Failure, Topics};
use crate::api::Access;
use crate::api::convert::{OwnedTopicKey, millis};
use crate::config::TopicConfig;
use crate::metadata::Topic;
use crate::protocol::produce::{Reader, TopicKey};
use crate::protocol::validate::{Checked, Refusal, Verdict, validate};
use crate::replica::{Acks, TransactionInfo};
use crate::security::acl::{Operation, Resource};
use crate::shard::{Route, TopicView, View};
use crate::types::ErrorCode;

const ADDS_PARTITIONS_FROM: i16 = 12;

/// The bytes of decompression that one request may cost the reactor: about a millisecond.
const INLINE_WORK: usize = 2 << 20;
/// Past either of these, the rest of a request gets an error that clients retry.
const MAX_WORK: usize = 1 << 30;
const MAX_REWRITTEN_BYTES: usize = 32 << 20;

pub struct Conditions<'a> {
    pub version: i16,
    pub view: &'a View,
    pub access: &'a Access,
    pub now_ms: i64,
    pub on_reactor: bool,
}

type Judged = Result<(Route, Checked), Failure>;

pub struct Prepared {
    pub acks: Acks,
    pub transaction: Option<Arc<TransactionInfo>>,
    pub wants_answer: bool,
    pub topics: Topics,
    /// By index, for all topics in turn.
    pub partitions: SmallVec<[(i32, Judged); 1]>,
    /// What validating has cost so far.
    pub work: usize,
    pub rewritten_bytes: usize,
}

/// Gives `None` if the request is too much for a reactor. `body` must have passed the guard.
pub fn prepare(body: &Bytes, conditions: Conditions) -> anyhow::Result<Option<Prepared>> {
    let mut reader = Reader::new(body, conditions.version);
    let (head, adds) = (reader.head()?, conditions.version >= ADDS_PARTITIONS_FROM);
    let mut prepared = Prepared {
        acks: if head.acks == -1 { Acks::All { timeout: millis(head.timeout_ms) } } else { Acks::Leader },
        transaction: head
            .transactional_id
            .map(|id| Arc::new(TransactionInfo { transactional_id: Arc::from(id), adds })),
        wants_answer: head.acks != 0,
        topics: Topics::with_capacity(head.topics),
        partitions: SmallVec::new(),
        work: 0,
        rewritten_bytes: 0,
    };
    let may_transact = head
        .transactional_id
        .map_or(Ok(()), |id| conditions.access.check(Operation::Write, Resource::TransactionalId(id)));
    let mut seen = FxHashSet::default();
    for _ in 0..head.topics {
        let (key, count) = reader.topic()?;
        let topic = match head.acks {
            -1..=1 => may_transact.and_then(|()| writable(&conditions, key)),
            _ => Err(ErrorCode::InvalidRequiredAcks),
        };
        prepared.topics.push((OwnedTopicKey::new(key), count));
        prepared.partitions.reserve(count);
        for _ in 0..count {
            let (index, records) = reader.partition()?;
            let judged = match topic.and_then(|topic| Ok((topic, topic.route(index)?))) {
                Err(code) => Err(code.into()),
                Ok((_, route)) if head.topics * count > 1 && !seen.insert(route.id) => {
                    Err(Refusal::new(ErrorCode::InvalidRequest, "A request has one batch for a partition.").into())
                }
                Ok((topic, route)) => match prepared.validate(&body.slice_ref(records), &topic.config, &conditions) {
                    Verdict::TooSlow => return Ok(None),
                    Verdict::Refused(refusal) => Err(refusal.into()),
                    Verdict::Accepted(batch) => Ok((route, batch)),
                },
            };
            prepared.partitions.push((index, judged));
        }
        reader.end_topic()?;
    }
    Ok(Some(prepared))
}

impl Prepared {
    pub fn has_refusal(&self) -> bool {
        self.partitions.iter().any(|(_, judged)| judged.is_err())
    }

    fn validate(&mut self, records: &Bytes, config: &TopicConfig, conditions: &Conditions) -> Verdict {
        let memory = conditions.view.config.shard_memory() / 8;
        if self.work > MAX_WORK || self.rewritten_bytes > MAX_REWRITTEN_BYTES.min(memory) {
            let message = "The batches before this one took all the decompression that one request may; send it again.";
            return Verdict::Refused(Refusal::new(ErrorCode::RequestTimedOut, message));
        }
        let allowed = if conditions.on_reactor { INLINE_WORK - self.work } else { usize::MAX };
        let mut left = allowed;
        let verdict = validate(records, config, conditions.version, conditions.now_ms, memory, &mut left);
        self.work += allowed - left;
        if let Verdict::Accepted(batch) = &verdict {
            self.rewritten_bytes += if batch.bytes.as_ptr() == records.as_ptr() { 0 } else { batch.bytes.len() };
            if batch.header.is_transactional() && self.transaction.is_none() {
                let message = "The batch is transactional, and the request has no transactional id.";
                return Verdict::Refused(Refusal::new(ErrorCode::TransactionalIdAuthorizationFailed, message));
            }
        }
        verdict
    }
}

fn writable<'a>(conditions: &Conditions<'a>, key: TopicKey) -> Result<&'a TopicView, ErrorCode> {
    let topic = match key {
        TopicKey::Id(id) => conditions.access.topic_with_id(Operation::Write, conditions.view, id),
        TopicKey::Name(name) => conditions.access.topic_named(Operation::Write, conditions.view, name),
    }?;
    if Topic::is_internal(&topic.topic.name) { Err(ErrorCode::InvalidTopicException) } else { Ok(topic) }
}
