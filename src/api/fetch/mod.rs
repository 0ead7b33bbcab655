//! Fetch. Sessions come in version 7, and topic ids replace names in version 13. Records are never null.

mod gather;
mod pools;
mod response;
mod session;
mod subscription;

use std::sync::Arc;

use anyhow::Result;
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse};

use self::gather::Limits;
pub use self::pools::{PoolId, PoolUser, Pools};
use self::response::Response;
use self::session::NO_SESSION;
pub use self::session::Sessions;
use self::subscription::Reading;
pub use self::subscription::Subscription;
use super::convert::{isolation, millis};
use super::prelude::*;
use crate::config::Compression;
use crate::metadata::QuotaKind;
use crate::protocol::cursor::TopicKey;
use crate::protocol::fetch::{self, ENDPOINTS_FROM, Head, RACK_FROM, Sender, TOPIC_IDS_FROM};
use crate::protocol::output::FetchHead;
use crate::security::audit::RequestKind;
use crate::shard::{Fetched, Isolation, Reader, TopicView, View};
use crate::types::{LeaderEpoch, NodeId};

const STORAGE_ERROR_FROM: i16 = 6;
const ZSTD_FROM: i16 = 10;
/// The replica id of Kafka's copy between two directories. Any other negative one is a consumer's.
const FUTURE_REPLICA: i32 = -3;

/// What a fetch may read.
#[derive(Clone, Copy)]
struct ReadAccess<'a> {
    access: &'a Access,
    /// One that names a replica is judged by its right on the cluster alone.
    as_node: Option<Result<(), ErrorCode>>,
}

impl<'a> ReadAccess<'a> {
    fn of(access: &'a Access, reader: &Reader) -> Self {
        Self { access, as_node: reader.follower.map(|_| access.check(Operation::ClusterAction, Resource::Cluster)) }
    }

    fn topic<'v>(self, view: &'v View, key: TopicKey) -> Result<&'v TopicView, ErrorCode> {
        match (self.as_node, key) {
            (None, TopicKey::Name(name)) => self.access.topic_named(Operation::Read, view, name),
            (None, TopicKey::Id(id)) => self.access.topic_with_id(Operation::Read, view, id),
            (Some(Ok(())), TopicKey::Name(name)) => view.by_name(name),
            (Some(Ok(())), TopicKey::Id(id)) => view.by_id(id),
            (Some(Err(_)), _) => Err(ErrorCode::TopicAuthorizationFailed),
        }
    }
}

impl Handler for FetchRequest {
    const VERSIONS: RangeInclusive<i16> = 4..=18;
    const SHAPE: Shape = shape! {
        replica_id: i32 until 14,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32,
        isolation_level: i8,
        session_id: i32 since 7,
        session_epoch: i32 since 7,
        topics: [{
            topic: string until 12,
            topic_id: uuid since 13,
            partitions: [{
                partition: i32,
                current_leader_epoch: i32 since 9,
                fetch_offset: i64,
                last_fetched_epoch: i32 since 12,
                log_start_offset: i64 since 5,
                partition_max_bytes: i32,
                replica_directory_id: uuid since 17 tagged 0,
                high_watermark: i64 since 18 tagged 1,
            }],
        }],
        forgotten_topics_data: [{ topic: string until 12, topic_id: uuid since 13, partitions: [i32] }] since 7,
        rack_id: string since 11,
        cluster_id: string tagged 0,
        replica_state: { replica_id: i32, replica_epoch: i64 } since 15 tagged 1,
    };
    const RULE: Rule = Rule::EachResource;
    const MAY_WAIT: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, _: &Access) -> Result<Output, Fatal> {
        api.fetch(&call, caller).await.map_err(|error| Fatal::Coding(ApiKey::Fetch, error))
    }
}

impl_answer! { FetchResponse, errors: error_code, responses.partitions.error_code }

impl<E: Env> Api<E> {
    async fn fetch(&self, call: &Call, caller: &Caller) -> Result<Output> {
        let (env, mut request) = (&self.shard.env, fetch::Reader::new(&call.body, call.version));
        let access = caller.access(&self.shard.view(), RequestKind::Request(ApiKey::Fetch));
        let (head, by_id, principal) = (request.head()?, call.version >= TOPIC_IDS_FROM, &access.subject.principal);
        let taken = self.sessions.borrow_mut().take(&head, by_id, principal);
        let mut subscription = match taken {
            Ok(of_session) => of_session.or_else(|| caller.subscription.take()).unwrap_or_default(),
            Err(code) => return self.refuse_fetch(call, caller, code),
        };
        let is_incremental = session::is_incremental(&head);
        subscription.update(&mut request, is_incremental)?;
        let reader = reader(&head, &request.sender()?, call.version, self.shard.config.cluster.reads_by_rack);
        let lists_aborted = reader.isolation == Isolation::Committed;
        let admitted =
            self.sessions.borrow_mut().admit(&head, by_id, principal, &mut subscription, env.recent(), || env.random());

        // A client that has come back by a new connection has not waited.
        let is_in_debt = self.charge(caller, QuotaKind::Fetch, 0.0) > 0;
        let limits = self.limits_of(&head, caller, is_in_debt);
        caller.expected_wait.set(limits.max_wait);
        let refused = subscription.begin(&self.shard, &access, reader);
        let (mut readings, reservation) = self.gather(&mut subscription, refused, limits, caller).await;
        readings.retain_mut(|reading| {
            reading.result.iter_mut().filter(|_| is_in_debt).for_each(|fetched| fetched.records.shorten(0, false));
            suit_to(call.version, &mut reading.result);
            subscription.note_told(reading) || !is_incremental
        });

        let errors = || readings.iter().filter_map(|reading| reading.result.as_ref().err());
        let session_id = self.sessions.borrow_mut().end_if_failing(admitted, errors().count());
        let bytes: usize = fetched(&readings).map(|fetched| fetched.records.len()).sum();
        caller.fetches.note_response(bytes, reservation);
        let throttle_ms = call.throttle_ms.max(self.charge(caller, QuotaKind::Fetch, bytes as f64));
        let changed = Vec::from_iter(readings.iter().take_while(|_| is_incremental).map(|reading| reading.slot));
        let listed = if is_incremental { &changed } else { subscription.listed() };
        let mut out = Output::default();
        out.error = errors().next().map_or(0, ErrorCode::code);
        out.reserve_for_fetch(listed.len(), fetched(&readings).flat_map(|fetched| fetched.records.pieces()));
        let cluster = (call.version >= ENDPOINTS_FROM && out.error != 0).then(|| self.shard.cluster());
        let (cluster, listener) = (cluster.as_deref(), &*caller.listener);
        let response = Response { subscription: &subscription, listed, readings, lists_aborted, cluster, listener };
        let response_head = FetchHead { throttle_ms, error: 0, session_id };
        out.push_fetch(call.correlation_id, call.version, response_head, |writer| response.write(writer))?;

        if admitted != NO_SESSION {
            self.sessions.borrow_mut().put_back(admitted, principal, subscription);
        } else if !is_incremental && subscription.charge.is_some() {
            caller.subscription.set(Some(subscription));
        }
        Ok(out)
    }

    fn limits_of(&self, head: &Head, caller: &Caller, is_in_debt: bool) -> Limits {
        let most = if is_in_debt { 0 } else { self.shard.config.fetch_max_bytes.min(self.fetch_allowance(caller)) };
        let max_bytes = usize::try_from(head.max_bytes).unwrap_or(0).min(most);
        // As in Kafka, it does not wait for more than it may have.
        let min_bytes = usize::try_from(head.min_bytes).unwrap_or(0).min(max_bytes.max(1));
        Limits { max_bytes, min_bytes, max_wait: millis(if is_in_debt { 0 } else { head.max_wait_ms }) }
    }

    fn refuse_fetch(&self, call: &Call, caller: &Caller, code: ErrorCode) -> Result<Output> {
        caller.fetches.note_response(0, None);
        let throttle_ms = call.throttle_ms.max(self.charge(caller, QuotaKind::Fetch, 0.0));
        let (mut out, head) =
            (Output::default(), FetchHead { throttle_ms, error: code.code(), session_id: NO_SESSION });
        out.error = head.error;
        out.push_fetch(call.correlation_id, call.version, head, |writer| {
            writer.topics(0);
            Ok(Vec::new())
        })?;
        Ok(out)
    }
}

fn fetched(readings: &[Reading]) -> impl Iterator<Item = &Fetched> {
    readings.iter().flat_map(|reading| &reading.result)
}

fn reader(head: &Head, sender: &Sender, version: i16, reads_by_rack: bool) -> Reader {
    match sender.replica_id {
        FUTURE_REPLICA => Reader { takes_followers: true, ..Reader::default() },
        id @ 0.. => Reader { follower: Some(NodeId(id)), ..Reader::default() },
        _ => Reader {
            isolation: isolation(head.isolation_level),
            takes_followers: version >= RACK_FROM,
            rack: (reads_by_rack && !sender.rack.is_empty()).then(|| Arc::from(sender.rack)),
            follower: None,
        },
    }
}

/// Old clients know neither zstd nor the storage error.
fn suit_to(version: i16, result: &mut Result<Fetched, ErrorCode>) {
    let has_zstd = |fetched: &Fetched| fetched.records.headers().any(|h| h.compression() == Some(Compression::Zstd));
    *result = match result {
        Err(ErrorCode::KafkaStorageError) if version < STORAGE_ERROR_FROM => Err(ErrorCode::NotLeaderOrFollower),
        Ok(fetched) if version < ZSTD_FROM && has_zstd(fetched) => Err(ErrorCode::UnsupportedCompressionType),
        _ => return,
    };
}

/// A fetch takes any negative epoch for none, and other requests only -1.
fn named(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}
