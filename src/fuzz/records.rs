//! The records of the internal topics, and what consumers pass through the classic protocol as bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::batches::marker;
use super::properties::DEFAULTS;
use super::{Case, NOW_MS, from_pieces, pieces};
use crate::coordinator::batches::Encode;
use crate::coordinator::group::embedded::{ClassicAssignment, Subscription};
use crate::coordinator::group::records::{self as group, *};
use crate::coordinator::group::{Client, Groups};
use crate::coordinator::load::replay_batch;
use crate::coordinator::memory::Budget;
use crate::coordinator::transaction::{Phase, State, Transactions, records as transaction};
use crate::coordinator::{Machine, Name, Producer};
use crate::protocol::marker::Outcome;
use crate::protocol::testing::BatchBuilder;
use crate::types::codec::Codec;
use crate::types::{Id, LeaderEpoch, PartitionId};

const PRODUCER: i64 = 7;

pub(super) const CASES: &[Case] = &[
    Case { check: groups, seeds: group_logs },
    Case { check: transactions, seeds: transaction_logs },
    Case { check: |bytes| Subscription::parse(bytes).map(drop), seeds: || vec![subscription().into()] },
    Case { check: |bytes| ClassicAssignment::parse(bytes).map(drop), seeds: || vec![assignment().into()] },
];

/// The pieces are keys and values in turn. An empty value is a tombstone.
fn log(input: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    let mut pieces = pieces(input);
    std::iter::from_fn(move || Some((pieces.next()?, pieces.next().filter(|value| !value.is_empty()))))
}

fn encode(record: impl Encode) -> [Vec<u8>; 2] {
    let [mut key, mut value] = [Vec::new(), Vec::new()];
    record.put_key(&mut key);
    record.put_value(&mut value);
    [key, value]
}

fn groups(input: &[u8]) -> Option<()> {
    for (key, value) in log(input) {
        let Some((group, record)) = group::decode(key, value)? else { continue };
        let [key, value] = encode(Keyed { group, record: &record });
        let again = group::decode(&key, Some(&value[..]).filter(|value| !value.is_empty()));
        assert_eq!(again, Some(Some((group, record))));
    }
    load(input, Groups::new(DEFAULTS.groups.clone(), &Budget::new(usize::MAX / 2), 1))
}

fn transactions(input: &[u8]) -> Option<()> {
    for (key, value) in log(input) {
        let Some((id, Some(state))) = transaction::decode(key, value)? else { continue };
        let [key, value] = encode(transaction::Record(id, Some(&state)));
        assert_eq!(transaction::decode(&key, Some(&value)), Some(Some((id, Some(state)))));
    }
    load(input, Transactions::new(DEFAULTS.transactions.clone(), &Budget::new(usize::MAX / 2), LeaderEpoch(1)))
}

/// As a coordinator takes over a partition. A commit's first record is tried within a transaction too.
fn load<M: Machine>(input: &[u8], mut machine: M) -> Option<()> {
    let batch = |(key, value)| BatchBuilder::new().full_record(Some(key), value, NOW_MS, &[]);
    let pending = batch(log(input).next()?).producer(PRODUCER, 0, 0).transactional().build();
    _ = replay_batch(&mut &pending[..], &mut machine);
    for batch in log(input).map(|record| batch(record).build()).chain([marker(PRODUCER, Outcome::Commit)]) {
        replay_batch(&mut &batch[..], &mut machine).expect("records that decode can be replayed");
    }
    machine.set_time(Duration::ZERO, NOW_MS);
    machine.set_image(Default::default(), 1 << 20);
    let mut progress = M::LoadProgress::default();
    while machine.resume(&mut progress) {}
    Some(())
}

/// Version 3, with one topic, no user data, one owned partition, a generation and a rack.
fn subscription() -> Bytes {
    let topic = (1_i16, b't');
    ((3_i16, (1_u32, topic)), ((-1_i32, (1_u32, (topic, vec![0_i32]))), (4_i32, (1_i16, b'r')))).to_bytes().into()
}

fn assignment() -> Bytes {
    ((3_i16, (1_u32, ((1_i16, b't'), vec![0_i32]))), -1_i32).to_bytes().into()
}

fn group_logs() -> Vec<Vec<u8>> {
    let (name, topic) = (Name::from, Id::generate(|| 7 << 32));
    let (client, topics) = (Client { id: name("c"), host: name("/h") }, Arc::new(BTreeSet::from([name("t")])));
    let committed = Committed {
        offset: 5,
        leader_epoch: 1,
        metadata: "m".into(),
        committed_ms: NOW_MS,
        expires_ms: Some(9),
        topic,
    };
    let member = GenerationMember {
        id: name("m"),
        instance: Some(name("i")),
        client: client.clone(),
        rebalance_timeout_ms: 1000,
        session_timeout_ms: 1000,
        subscription: subscription(),
        assignment: assignment(),
    };
    let generation = Generation {
        protocol_type: name("consumer"),
        number: 4,
        protocol: Some(name("range")),
        leader: Some(name("m")),
        changed_ms: NOW_MS,
        members: vec![member],
    };
    let classic = Some(JoinParams { session_timeout_ms: 1000, protocols: vec![(name("range"), subscription())] });
    let profile = Profile { client, topics: topics.clone(), pattern: Some(name("t.*")), classic, ..Profile::default() };
    let held = |index| BTreeMap::from([(PartitionId { topic, index }, 2)]);
    let current = Current { epoch: 2, assigned: held(0), revoking: held(1), ..Current::default() };
    let records = [
        Record::Offset("t", 0, Some(committed)),
        Record::Classic(Some(generation.into())),
        Record::Classic(None),
        Record::Epoch(Some(Epoch { number: 2, topics_hash: 9 })),
        Record::Profile(name("m"), Some(profile.into())),
        Record::TargetEpoch(Some(2)),
        Record::Target(name("m"), Some(by_topic(held(0).keys()).into())),
        Record::Current(name("m"), Some(current)),
        Record::Pattern(name("t.*"), Some(Matches { topics, found_ms: NOW_MS })),
    ];
    let log = |records: &[Record]| from_pieces(records.iter().flat_map(|record| encode(Keyed { group: "g", record })));
    records.chunks(1).chain([&records[..2], &records[..]]).map(log).collect()
}

fn transaction_logs() -> Vec<Vec<u8>> {
    let log = |phase| {
        let state = State {
            producer: Producer { id: PRODUCER, epoch: 3 },
            previous: Some(Producer::first(PRODUCER)),
            next_id: Some(8),
            timeout_ms: 1000,
            phase,
            partitions: BTreeMap::from([("t".into(), BTreeSet::from([0, 1]))]),
            started_ms: NOW_MS,
            updated_ms: NOW_MS,
            is_v2: true,
        };
        let records = [transaction::Record("a", Some(&state)), transaction::Record("b", None)];
        from_pieces(records.into_iter().flat_map(encode))
    };
    Phase::ALL.map(log).into()
}
