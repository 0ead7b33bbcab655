//! Fetch. Sessions come in version 7, and topic ids replace names in version 13. Records are never null.

mod gather;
mod pools;
mod session;

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{ApiKey, BrokerId, FetchRequest, FetchResponse, ProducerId, TopicName};

use self::gather::Limits;
pub use self::pools::{PoolId, Pools, Recipient};
pub use self::session::Sessions;
use super::answer::Answer as _;
use super::hints::{Hints, deserves_hint};
use super::shapes::{MAX_TOPIC_LEN, isolation, millis, text};
use super::{Access, Api, Call, Caller, Fatal};
use crate::config::Compression;
use crate::env::Env;
use crate::metadata::{Image, QuotaKind};
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};
use crate::shard::{Fetched, Reader, Redirect, TopicView, View};
use crate::storage::Aborted;
use crate::types::{ErrorCode, Id, LeaderEpoch, NodeId, Offset};

pub const VERSIONS: RangeInclusive<i16> = 4..=18;
const STORAGE_ERROR_FROM: i16 = 6;
const ZSTD_FROM: i16 = 10;
const FOLLOWERS_FROM: i16 = 11;
const TOPIC_IDS_FROM: i16 = 13;
const HINTS_FROM: i16 = 16;
/// The replica id of Kafka's copy between two directories. Any other negative one is a consumer's.
const FUTURE_REPLICA: i32 = -3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum TopicKey {
    Name(TopicName),
    Id(Id),
}

type Key = (TopicKey, i32);

/// What a client wants of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Position {
    from: Offset,
    max_bytes: usize,
    leader_epoch: Option<LeaderEpoch>,
    last_epoch: Option<LeaderEpoch>,
}

type Answer = (Key, Result<Fetched, ErrorCode>);

/// What a fetch may read. It is asked anew for all of a session's partitions, since ACLs change.
#[derive(Clone, Copy)]
struct Right<'a> {
    access: &'a Access,
    /// One that names a replica is judged by its right on the cluster alone.
    as_node: Option<Result<(), ErrorCode>>,
}

impl Right<'_> {
    fn topic<'v>(self, view: &'v View, key: &TopicKey) -> Result<&'v TopicView, ErrorCode> {
        match (self.as_node, key) {
            (None, TopicKey::Name(name)) => self.access.topic_named(Operation::Read, view, name),
            (None, TopicKey::Id(id)) => self.access.topic_with_id(Operation::Read, view, *id),
            (Some(Ok(())), TopicKey::Name(name)) => view.by_name(name),
            (Some(Ok(())), TopicKey::Id(id)) => view.by_id(*id),
            (Some(Err(_)), _) => Err(ErrorCode::TopicAuthorizationFailed),
        }
    }
}

impl<E: Env> Api<E> {
    pub(super) async fn fetch(&self, call: &Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, env): (FetchRequest, _) = (call.decode()?, &self.shard.env);
        let forgotten = request.forgotten_topics_data.iter().map(|topic| &topic.topic);
        if request.topics.iter().map(|topic| &topic.topic).chain(forgotten).any(|name| name.len() > MAX_TOPIC_LEN) {
            return Err(Fatal::Coding(
                ApiKey::Fetch,
                anyhow::anyhow!("a topic's name is over {MAX_TOPIC_LEN} bytes long"),
            ));
        }
        let by_id = call.version >= TOPIC_IDS_FROM;
        let opened =
            self.sessions.borrow_mut().open(&request, by_id, &access.subject.principal, env.now(), || env.random());
        let (mut response, mut records, mut reservation) = (FetchResponse::default(), Vec::new(), None);
        match opened {
            Err(code) => response.error_code = code.code(),
            Ok(opened) => {
                // A client that has come back by a new connection has not rested.
                let is_in_debt = self.charge(caller, QuotaKind::Fetch, 0.0) > 0;
                let most =
                    if is_in_debt { 0 } else { self.shard.config.fetch_max_bytes.min(self.fetch_allowance(caller)) };
                let limits = Limits {
                    max_bytes: usize::try_from(request.max_bytes).unwrap_or(0).min(most),
                    min_bytes: usize::try_from(request.min_bytes).unwrap_or(0),
                    max_wait: millis(if is_in_debt { 0 } else { request.max_wait_ms }),
                };
                caller.patience.set(limits.max_wait);
                let reader = reader(&request, call.version, self.shard.config.cluster.reads_by_rack);
                let as_node = reader.follower.map(|_| access.check(Operation::ClusterAction, Resource::Cluster));
                let right = Right { access, as_node };
                let mut results;
                (results, reservation) = self.gather(&opened.partitions, right, reader, limits, caller).await;
                results
                    .iter_mut()
                    .flatten()
                    .filter(|_| is_in_debt)
                    .for_each(|fetched| fetched.records.shorten(0, false));
                let keys = opened.partitions.into_iter().map(|(key, _)| key);
                let mut answers: Vec<Answer> =
                    keys.zip(results.into_iter().map(|r| suited_to(call.version, r))).collect();
                response.session_id = self.sessions.borrow_mut().settle(opened.id, opened.is_incremental, &mut answers);
                for answer in answers {
                    records.push(add(&mut response, answer));
                }
            }
        }
        if call.version >= HINTS_FROM {
            add_hints(&mut response, &self.shard.cluster(), &caller.listener);
        }
        let bytes: usize = records.iter().flatten().map(bytes::Bytes::len).sum();
        caller.fetches.note_response(bytes, reservation);
        response.set_throttle(call.throttle_ms.max(self.charge(caller, QuotaKind::Fetch, bytes as f64)));
        let mut out = Output::default();
        out.error = response.first_error();
        let pushed = out.push_fetch(call.correlation_id, call.version, &response, records);
        pushed.map(|()| out).map_err(|error| Fatal::Coding(ApiKey::Fetch, error))
    }
}

fn reader(request: &FetchRequest, version: i16, reads_by_rack: bool) -> Reader {
    // The id has moved in version 15, and the place that a version lacks holds -1.
    match if request.replica_id.0 == -1 { request.replica_state.replica_id.0 } else { request.replica_id.0 } {
        FUTURE_REPLICA => Reader { takes_followers: true, ..Reader::default() },
        id @ 0.. => Reader { follower: Some(NodeId(id)), ..Reader::default() },
        _ => Reader {
            isolation: isolation(request.isolation_level),
            takes_followers: version >= FOLLOWERS_FROM,
            rack: (reads_by_rack && !request.rack_id.is_empty()).then(|| Arc::from(request.rack_id.as_str())),
            follower: None,
        },
    }
}

/// Old clients know neither zstd nor the storage error.
fn suited_to(version: i16, result: Result<Fetched, ErrorCode>) -> Result<Fetched, ErrorCode> {
    let has_zstd = |fetched: &Fetched| fetched.records.headers().any(|h| h.compression() == Some(Compression::Zstd));
    match result {
        Err(ErrorCode::KafkaStorageError) if version < STORAGE_ERROR_FROM => Err(ErrorCode::NotLeaderOrFollower),
        Ok(fetched) if version < ZSTD_FROM && has_zstd(&fetched) => Err(ErrorCode::UnsupportedCompressionType),
        other => other,
    }
}

/// Adds a partition to the response, and gives its records.
fn add(response: &mut FetchResponse, ((topic, index), result): Answer) -> Vec<bytes::Bytes> {
    let (name, id) = match topic {
        TopicKey::Name(name) => (name, Id::default()),
        TopicKey::Id(id) => (TopicName::default(), id),
    };
    if response.responses.last().is_none_or(|last| last.topic != name || last.topic_id != id.0) {
        response.responses.push(FetchableTopicResponse::default().with_topic(name).with_topic_id(id.0));
    }
    let data = PartitionData::default().with_partition_index(index).with_aborted_transactions(None);
    let (data, records) = match result {
        Err(code) => (data.with_error_code(code.code()).with_high_watermark(-1), Vec::new()),
        Ok(Fetched { records, aborted, high_watermark, last_stable, log_start, redirect, on_disk: _ }) => {
            let mut data = data.with_high_watermark(high_watermark.0).with_last_stable_offset(last_stable.0);
            data.aborted_transactions = aborted.map(|aborted| aborted.iter().map(listed).collect());
            match redirect {
                Some(Redirect::Replica(node)) => data.preferred_read_replica = BrokerId(node.0),
                Some(Redirect::Diverged(end)) => {
                    data.diverging_epoch.epoch = end.epoch.map_or(-1, |epoch| epoch.0);
                    data.diverging_epoch.end_offset = end.offset.0;
                }
                None => {}
            }
            (data.with_log_start_offset(log_start.0), records.into_pieces())
        }
    };
    response.responses.last_mut().expect("the topic has been added").partitions.push(data);
    records
}

fn listed(aborted: &Aborted) -> AbortedTransaction {
    AbortedTransaction::default().with_producer_id(ProducerId(aborted.producer_id)).with_first_offset(aborted.first.0)
}

fn add_hints(response: &mut FetchResponse, cluster: &Image, listener: &str) {
    let mut hints = None;
    for topic in &mut response.responses {
        for data in topic.partitions.iter_mut().filter(|data| deserves_hint(data.error_code)) {
            let hints = hints.get_or_insert_with(|| Hints::new(cluster));
            if let Some((leader, epoch)) = hints.leader_of(&topic.topic, Id(topic.topic_id), data.partition_index) {
                (data.current_leader.leader_id, data.current_leader.leader_epoch) = (BrokerId(leader.0), epoch.0);
            }
        }
    }
    for (broker, endpoint) in hints.into_iter().flat_map(|hints| hints.addresses(listener)) {
        let node =
            NodeEndpoint::default().with_node_id(BrokerId(broker.id.0)).with_rack(broker.rack.as_deref().map(text));
        response.node_endpoints.push(node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()));
    }
}
