use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::machine::{LONGEST_WAIT, MAX_WAITING};
use super::records::{Record, decode};
use super::*;
use crate::coordinator::batches::Encode;
use crate::coordinator::load::replay_batch;
use crate::coordinator::memory::Budget;
use crate::coordinator::{Machine, Producer, Replicas, Waiter};
use crate::metadata::{self, Image, Partition};
use crate::protocol::marker::Marker;
use crate::protocol::marker::Outcome::{self, Abort, Commit};
use crate::types::ErrorCode::{self, *};
use crate::types::{Id, LeaderEpoch, NodeId, Offset, PartitionId};

const ID: &str = "tx";
const TIMEOUT_MS: i32 = 10_000;
const EXPIRATION_MS: i32 = 100_000;
const TOPIC: Id = Id(uuid::Uuid::from_u128(7));
const MEMORY: usize = 4 << 20;
const V1: bool = false;
const V2: bool = true;

fn partition(index: i32) -> PartitionId {
    PartitionId { topic: TOPIC, index }
}

fn later(producer: Producer) -> Producer {
    Producer { epoch: producer.epoch + 1, ..producer }
}

fn add_or_verify(producer: Producer, indexes: &[i32], adds: bool) -> Request {
    Request::AddPartitions(
        ID.into(),
        AddPartitions { producer, partitions: indexes.iter().copied().map(partition).collect(), adds },
    )
}

/// One partition's machine with a clock and a log, and a topic of 100 partitions.
struct Fixture {
    machine: Transactions,
    epoch: i32,
    image: Image,
    max_batch_bytes: usize,
    log: Vec<bytes::Bytes>,
    jobs: Vec<WriteMarkers>,
    answers: BTreeMap<Waiter, Answer>,
    now: Duration,
    wall_ms: i64,
    counter: i64,
    is_stalled: bool,
}

impl Fixture {
    fn new() -> Self {
        let (mut image, partitions) = (Image::default(), vec![Partition::new(vec![NodeId(1)]); 100]);
        let overrides = BTreeMap::new();
        image.replay(&metadata::Record::TopicCreated { id: TOPIC, name: "t".into(), overrides, partitions });
        let mut fixture = Self {
            machine: Self::machine(0),
            epoch: 0,
            image,
            max_batch_bytes: 1 << 20,
            log: Vec::new(),
            jobs: Vec::new(),
            answers: BTreeMap::new(),
            now: Duration::ZERO,
            wall_ms: 1_700_000_000_000,
            counter: 0,
            is_stalled: false,
        };
        fixture.fail_over();
        fixture
    }

    /// With a producer that has partition 0 in an open transaction.
    fn open() -> (Self, Producer) {
        let mut f = Self::new();
        let producer = f.init(None).unwrap();
        f.add(producer, 0).unwrap();
        (f, producer)
    }

    /// The same, at the last epoch.
    fn exhausted() -> (Self, Producer) {
        let (mut f, producer) = (Self::new(), Producer { id: 1 << 40, epoch: LAST_EPOCH });
        let state = State { updated_ms: f.wall_ms, ..State::empty(producer, None, TIMEOUT_MS) };
        f.drive(|machine| machine.effects().batches.write_anyway([Record(ID, Some(&state))].into_iter(), 1000));
        f.fail_over();
        f.add(producer, 0).unwrap();
        (f, producer)
    }

    fn machine(epoch: i32) -> Transactions {
        let settings = [format!("transactional.id.expiration.ms={EXPIRATION_MS}")];
        let config = crate::config::load(None, &settings).unwrap().config.transactions;
        Transactions::new(config, &Budget::new(MEMORY), LeaderEpoch(epoch))
    }

    fn drive(&mut self, call: impl FnOnce(&mut Transactions)) {
        self.machine.set_time(self.now, self.wall_ms);
        self.machine.set_image(self.image.clone(), self.max_batch_bytes);
        call(&mut self.machine);
        let effects = self.machine.effects();
        self.log.extend(effects.batches.drain(self.wall_ms).map(|batch| batch.bytes));
        for (waiter, answer) in effects.answers.drain(..).chain(effects.prompt_answers.drain(..)) {
            assert!(self.answers.insert(waiter, answer).is_none(), "an answer comes once");
        }
        self.jobs.append(&mut effects.jobs);
        self.machine.uncommitted().on_appended(self.is_stalled.then_some(Offset(1)));
    }

    fn fail_over(&mut self) {
        self.drive(|machine| machine.dismiss_waiters(NotCoordinator));
        self.jobs.clear();
        self.epoch += 1;
        self.machine = Self::machine(self.epoch);
        self.log.iter().for_each(|batch| _ = replay_batch(&mut &batch[..], &mut self.machine).unwrap());
        let mut progress = LoadProgress::default();
        self.drive(|machine| while machine.resume(&mut progress) {});
    }

    fn wait(&mut self, ms: i32) {
        (self.now, self.wall_ms) = (self.now + Duration::from_millis(ms as u64), self.wall_ms + i64::from(ms));
        while self.machine.next_deadline().is_some_and(|at| at <= self.now) {
            self.drive(Transactions::on_timeout);
        }
    }

    /// Gives the markers that it wrote.
    fn mark(&mut self) -> WriteMarkers {
        let job = self.jobs.pop().expect("a transaction is prepared");
        assert!(self.jobs.is_empty());
        self.drive(|machine| machine.complete(&job.id));
        job
    }

    fn next(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    fn send(&mut self, request: Request) -> Waiter {
        let waiter = Waiter(self.next() as u64);
        self.drive(|machine| machine.handle(&request, waiter));
        waiter
    }

    fn ask(&mut self, request: Request) -> Answer {
        let waiter = self.send(request);
        self.answers.remove(&waiter).expect("the request waits")
    }

    /// `None` while the request waits.
    fn granted(&mut self, waiter: Waiter) -> Option<Result<Producer, ErrorCode>> {
        let answer = self.answers.remove(&waiter)?;
        Some(answer.map(|response| if let Response::Producer(producer) = response { producer } else { panic!() }))
    }

    fn send_init(&mut self, id: &str, known: Option<Producer>) -> Waiter {
        let init = Init { timeout_ms: TIMEOUT_MS, known, spare_id: Some(self.next()) };
        self.send(Request::Init(id.into(), init))
    }

    fn init(&mut self, known: Option<Producer>) -> Result<Producer, ErrorCode> {
        let waiter = self.send_init(ID, known);
        self.granted(waiter).expect("the request waits")
    }

    fn send_end(&mut self, producer: Producer, outcome: Outcome, is_v2: bool) -> Waiter {
        let end = End { producer, outcome, is_v2, spare_id: Some(self.next()) };
        self.send(Request::End(ID.into(), end))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome, is_v2: bool) -> Result<Producer, ErrorCode> {
        let waiter = self.send_end(producer, outcome, is_v2);
        self.granted(waiter).expect("the request waits")
    }

    fn add_or_verify(&mut self, producer: Producer, index: i32, adds: bool) -> Result<(), ErrorCode> {
        let Response::Added(results) = self.ask(add_or_verify(producer, &[index], adds))? else { panic!() };
        results[0]
    }

    fn add(&mut self, producer: Producer, index: i32) -> Result<(), ErrorCode> {
        self.add_or_verify(producer, index, true)
    }

    fn state(&mut self) -> Option<State> {
        let Response::Described(state) = self.ask(Request::Describe(ID.into())).ok()? else { panic!() };
        Some(*state)
    }

    fn phase(&mut self) -> Phase {
        self.state().unwrap().phase
    }
}

#[test]
fn each_step_is_in_the_log_by_the_time_of_its_answer() {
    for is_v2 in [V1, V2] {
        let (mut f, producer) = Fixture::open();
        let steps: [&dyn Fn(&mut Fixture); 4] = [
            &|f| f.add(producer, 1).unwrap(),
            &|f| _ = f.end(producer, Commit, is_v2).unwrap(),
            &|f| assert_eq!(f.mark().partitions, [partition(0), partition(1)]),
            &|f| _ = f.init(None).unwrap(),
        ];
        for step in steps {
            let before = f.state();
            step(&mut f);
            let after = f.state();
            f.fail_over();
            assert!(after != before && f.state() == after);
        }
    }
}

#[test]
fn a_new_coordinator_sends_the_markers_again_under_its_own_epoch() {
    let (mut f, producer) = Fixture::open();
    f.end(producer, Commit, V2).unwrap();
    let waiter = f.send(add_or_verify(later(producer), &[1], true));
    f.fail_over();
    assert_eq!(f.answers[&waiter], Err(NotCoordinator));
    let marker =
        Marker { producer_id: producer.id, producer_epoch: 1, coordinator_epoch: 2, outcome: Commit, is_v2: true };
    assert_eq!(f.mark(), WriteMarkers { id: ID.into(), marker, partitions: vec![partition(0)] });
    assert_eq!(f.end(producer, Commit, V2), Ok(later(producer)));
}

#[test]
fn a_successor_waits_for_the_abort_of_what_was_left_open() {
    let (mut f, zombie) = Fixture::open();
    let first = f.send_init(ID, None);
    assert_eq!(f.granted(first), None);
    f.wait(LONGEST_WAIT.as_millis() as i32);
    assert_eq!(f.granted(first), Some(Err(ConcurrentTransactions)));
    assert_eq!((f.init(Some(zombie)), f.end(zombie, Abort, V2)), (Err(ProducerFenced), Err(ProducerFenced)));

    let second = f.send_init(ID, None);
    let Marker { producer_epoch, outcome, .. } = f.mark().marker;
    assert_eq!((producer_epoch, outcome, f.granted(second)), (1, Abort, Some(Ok(later(later(zombie))))));
    assert_eq!((f.add(zombie, 0), f.end(zombie, Commit, V1)), (Err(ProducerFenced), Err(ProducerFenced)));
}

#[test]
fn a_timeout_must_be_positive_and_at_most_the_maximum() {
    for (timeout_ms, is_valid) in [(-1, false), (0, false), (1, true), (900_000, true), (900_001, false)] {
        let answer = Fixture::new().ask(Request::Init(ID.into(), Init { timeout_ms, known: None, spare_id: Some(1) }));
        assert_eq!(answer.err(), (!is_valid).then_some(InvalidTransactionTimeout));
    }
}

#[test]
fn a_producer_bumps_its_own_epoch_once_however_often_it_asks() {
    let mut f = Fixture::new();
    let first = f.init(None).unwrap();
    let second = f.init(Some(first)).unwrap();
    f.fail_over();
    assert_eq!((second, f.init(Some(first))), (later(first), Ok(second)));
    let third = f.init(Some(second)).unwrap();
    for stale in [first, later(third), Producer { id: 99, ..third }] {
        assert_eq!(f.init(Some(stale)), Err(ProducerFenced));
    }
    f.add(third, 0).unwrap();
    assert_eq!((f.init(Some(second)), f.phase()), (Err(ProducerFenced), Phase::Ongoing));
    let waiter = f.send_init(ID, Some(third));
    f.mark();
    assert_eq!(f.granted(waiter), Some(Ok(later(third))));
}

#[test]
fn the_last_epoch_gives_way_to_a_new_producer_id() {
    let (mut f, old) = Fixture::exhausted();
    f.end(old, Commit, V1).unwrap();
    f.mark();
    let new = f.init(Some(old)).unwrap();
    assert!(new.id != old.id && new.epoch == 0);
    assert_eq!(f.init(Some(old)), Ok(new));

    let (mut f, old) = Fixture::exhausted();
    let new = f.end(old, Commit, V2).unwrap();
    assert!(new.id != old.id && new.epoch == 0);
    f.fail_over();
    let (add, repeat) = (f.send(add_or_verify(new, &[1], true)), f.send_end(old, Commit, V2));
    let Marker { producer_id, producer_epoch, .. } = f.mark().marker;
    assert_eq!((producer_id, producer_epoch, f.granted(repeat)), (old.id, i16::MAX, Some(Ok(new))));
    assert_eq!(f.answers[&add], Ok(Response::Added(vec![Ok(())])));
}

#[test]
fn the_epoch_that_fences_the_last_one_is_never_given_out() {
    for recovery in 0..3 {
        let (mut f, old) = Fixture::exhausted();
        f.wait(TIMEOUT_MS);
        assert_eq!((f.mark().marker.producer_epoch, f.add(later(old), 0)), (i16::MAX, Err(ProducerFenced)));
        let new = if recovery == 2 { f.end(old, Abort, V2) } else { f.init([None, Some(old)][recovery]) }.unwrap();
        assert!(new.id != old.id && new.epoch == 0);
        assert_eq!(f.add(new, 0), Ok(()));
    }
}

#[test]
fn a_transaction_times_out_from_its_start_and_its_producer_may_go_on() {
    for fails_over in [false, true] {
        let (mut f, producer) = Fixture::open();
        f.wait(TIMEOUT_MS - 1);
        f.add(producer, 1).unwrap();
        if fails_over {
            f.fail_over();
        }
        f.wait(0);
        assert_eq!(f.phase(), Phase::Ongoing);
        f.wait(1);
        let Marker { producer_epoch, outcome, .. } = f.mark().marker;
        assert_eq!((producer_epoch, outcome), (1, Abort));
        assert_eq!(
            (f.end(producer, Commit, V1), f.end(producer, Commit, V2)),
            (Err(ProducerFenced), Err(InvalidTxnState))
        );
        assert_eq!(f.init(Some(producer)), Ok(later(producer)));
    }
}

#[test]
fn a_coordinator_whose_clock_is_behind_waits_no_longer_than_the_timeout() {
    let (mut f, _) = Fixture::open();
    f.wall_ms -= 3_600_000;
    f.fail_over();
    f.wait(TIMEOUT_MS);
    assert_eq!(f.phase(), Phase::Prepared(Abort));
}

#[test]
fn a_repeated_end_succeeds_once_complete_and_the_opposite_never() {
    for (is_v2, outcome, opposite) in
        [(V1, Commit, Abort), (V1, Abort, Commit), (V2, Commit, Abort), (V2, Abort, Commit)]
    {
        let (mut f, producer) = Fixture::open();
        let next = f.end(producer, outcome, is_v2).unwrap();
        assert_eq!(next, if is_v2 { later(producer) } else { producer });
        assert_eq!(f.end(producer, opposite, is_v2), Err(InvalidTxnState));
        let early = f.send_end(producer, outcome, is_v2);
        f.wait(LONGEST_WAIT.as_millis() as i32);
        assert_eq!(f.granted(early), Some(Err(ConcurrentTransactions)));
        assert_eq!(f.mark().marker.is_v2, is_v2);
        assert_eq!(f.end(producer, outcome, is_v2), Ok(next));
        assert_eq!(f.end(producer, opposite, is_v2), Err(InvalidTxnState));
        assert!(f.jobs.is_empty());
    }
}

#[test]
fn the_next_transaction_waits_for_the_markers_and_begins_in_the_same_write() {
    for is_v2 in [V1, V2] {
        let (mut f, producer) = Fixture::open();
        let next = f.end(producer, Commit, is_v2).unwrap();
        let (add, repeat) = (f.send(add_or_verify(next, &[1], true)), f.send_end(producer, Commit, is_v2));
        let batches = f.log.len();
        assert!(f.answers.is_empty());
        f.mark();
        assert_eq!((f.log.len(), f.granted(repeat), f.phase()), (batches + 1, Some(Ok(next)), Phase::Ongoing));
        assert!(f.answers[&add].is_ok() && f.add_or_verify(next, 0, false).is_err());
    }
}

#[test]
fn only_a_partition_of_the_open_transaction_is_confirmed() {
    let (mut f, producer) = Fixture::open();
    let results = vec![Ok(()), Err(InvalidTxnState), Err(UnknownTopicOrPartition)];
    assert_eq!(f.ask(add_or_verify(producer, &[0, 1, 100], false)), Ok(Response::Added(results)));
    assert_eq!(f.add(producer, 100), Err(UnknownTopicOrPartition));
    assert_eq!(f.add_or_verify(later(producer), 0, false), Err(ProducerFenced));
    assert_eq!(f.add_or_verify(Producer::first(99), 0, false), Err(InvalidProducerIdMapping));
    f.end(producer, Commit, V1).unwrap();
    assert_eq!(f.add_or_verify(producer, 0, false), Err(InvalidTxnState));
    assert_eq!(f.mark().partitions, [partition(0)]);
    assert_eq!(f.add_or_verify(producer, 0, false), Err(InvalidTxnState));
}

#[test]
fn with_an_epoch_for_each_transaction_nothing_late_reaches_the_next() {
    let (mut f, first) = Fixture::open();
    let second = f.end(first, Commit, V2).unwrap();
    f.mark();
    assert_eq!(f.add(first, 1), Err(ProducerFenced));
    f.add(second, 0).unwrap();
    for (outcome, is_v2) in [(Commit, V2), (Abort, V2), (Commit, V1)] {
        assert_eq!(f.end(first, outcome, is_v2), Err(ProducerFenced));
    }
    assert_eq!(f.phase(), Phase::Ongoing);
}

#[test]
fn with_nothing_open_only_the_newer_abort_succeeds() {
    let mut f = Fixture::new();
    let mut producer = f.init(None).unwrap();
    assert_eq!(f.end(producer, Abort, V1), Err(InvalidTxnState));
    for _ in 0..2 {
        assert_eq!(
            (f.end(producer, Commit, V1), f.end(producer, Commit, V2)),
            (Err(InvalidTxnState), Err(InvalidTxnState))
        );
        assert_eq!(f.end(producer, Abort, V2), Ok(later(producer)));
        assert_eq!(f.mark().partitions, []);
        producer = later(producer);
    }
}

#[test]
fn a_commit_may_be_repeated_in_the_older_protocol() {
    let (mut f, producer) = Fixture::open();
    f.end(producer, Commit, V2).unwrap();
    f.mark();
    assert!(f.end(producer, Commit, V1).is_ok());
}

#[test]
fn a_deleted_topic_gets_no_marker() {
    let (mut f, producer) = Fixture::open();
    f.image.replay(&metadata::Record::TopicDeleted { id: TOPIC });
    f.end(producer, Commit, V1).unwrap();
    assert_eq!(f.mark().partitions, []);
}

#[test]
fn an_id_expires_only_when_idle_and_stays_gone() {
    let (mut f, producer) = Fixture::open();
    f.end(producer, Commit, V1).unwrap();
    f.wait(2 * EXPIRATION_MS);
    f.mark();
    f.wait(EXPIRATION_MS - 1);
    f.fail_over();
    assert!(f.state().is_some());
    f.wait(1);
    f.fail_over();
    assert_eq!((f.state(), f.add(producer, 0), f.machine.next_deadline()), (None, Err(InvalidProducerIdMapping), None));
    assert_ne!(f.init(Some(producer)).unwrap().id, producer.id);
}

#[test]
fn new_ids_are_refused_at_the_limit_until_others_expire() {
    let (mut f, producer) = Fixture::open();
    let init = |f: &mut Fixture, number: usize| {
        let waiter = f.send_init(&format!("{number:32000}"), None);
        f.granted(waiter).unwrap().err()
    };
    let refused = (0..=MEMORY / 32_000).find_map(|number| Some((number, init(&mut f, number)?))).unwrap();
    assert!(refused.0 > 80 && refused.1 == PolicyViolation);
    assert_eq!((init(&mut f, 0), f.add(producer, 1)), (None, Ok(())));
    f.wait(EXPIRATION_MS);
    assert_eq!(init(&mut f, refused.0), None);
}

#[test]
fn a_fatal_answer_comes_only_behind_a_record_that_changes_nothing() {
    let (mut f, producer) = Fixture::open();
    f.machine.set_replicas(Replicas::Enough);
    let (state, records) = (f.state(), f.log.len());
    assert_eq!((f.add_or_verify(producer, 0, false), f.log.len()), (Ok(()), records));
    assert_eq!(f.add_or_verify(producer, 1, false), Err(InvalidTxnState));
    assert_eq!(f.end(later(producer), Commit, V2), Err(ProducerFenced));
    assert_eq!(f.add(Producer::first(99), 0), Err(InvalidProducerIdMapping));
    f.fail_over();
    assert_eq!((f.state(), f.log.len()), (state, records + 3));
}

#[test]
fn without_enough_replicas_only_committed_state_is_shown_and_none_changes() {
    let (mut f, producer) = Fixture::open();
    let (state, records) = (f.state(), f.log.len());
    f.machine.set_replicas(Replicas::TooFew);
    f.wait(2 * TIMEOUT_MS);
    assert_eq!((f.add_or_verify(producer, 0, false), f.add(producer, 0)), (Ok(()), Ok(())));
    let refused = [f.add(producer, 1).err(), f.end(producer, Commit, V2).err(), f.add(later(producer), 0).err()];
    assert_eq!((refused, f.log.len()), ([Some(CoordinatorNotAvailable); 3], records));

    f.machine.set_replicas(Replicas::Enough);
    f.is_stalled = true;
    f.end(producer, Commit, V2).unwrap();
    f.machine.set_replicas(Replicas::TooFew);
    assert_eq!((f.state(), f.end(producer, Commit, V2)), (state, Err(CoordinatorNotAvailable)));
}

#[test]
fn only_so_many_requests_wait() {
    let (mut f, producer) = Fixture::open();
    f.end(producer, Commit, V1).unwrap();
    (0..MAX_WAITING).for_each(|_| _ = f.send(add_or_verify(producer, &[0], true)));
    assert_eq!((f.answers.len(), f.add(producer, 0)), (0, Err(ConcurrentTransactions)));
    f.mark();
    assert_eq!(f.answers.len(), MAX_WAITING);
}

#[test]
fn a_transaction_too_wide_for_a_record_stops_growing_but_can_end() {
    let (mut f, producer) = Fixture::open();
    f.max_batch_bytes = 200;
    let (added, code) = (1..100).find_map(|index| Some((index, f.add(producer, index).err()?))).unwrap();
    f.end(producer, Commit, V2).unwrap();
    f.fail_over();
    assert_eq!((code, f.mark().partitions.len()), (UnknownServerError, added as usize));
}

#[test]
fn a_listing_and_a_load_reach_every_page() {
    let (mut f, producer) = Fixture::open();
    (0..5000).for_each(|number| _ = f.send_init(&number.to_string(), None));
    f.wait(1000);
    f.fail_over();
    let count = |f: &mut Fixture, filter: Filter| {
        let (filter, mut page, mut count) = (Arc::new(filter), Some(None), 0);
        while let Some(after) = page {
            let Ok(Response::Listed(listed, next)) = f.ask(Request::List(filter.clone(), after)) else { panic!() };
            (page, count) = (next.map(Some), count + listed.len());
        }
        count
    };
    let all = || Filter { phases: Phase::ALL.into(), ..Filter::default() };
    let open = |ms| Filter { phases: vec![Phase::Ongoing], older_than_ms: Some(ms), ..all() };
    let own = Filter { producer_ids: [producer.id].into(), ..all() };
    assert_eq!([all(), own, open(999), open(1000)].map(|filter| count(&mut f, filter)), [5001, 1, 1, 0]);
    f.wait(EXPIRATION_MS);
    assert_eq!((count(&mut f, all()), f.phase()), (1, Phase::Prepared(Abort)));
}

#[test]
fn records_have_kafkas_layout_and_a_cut_one_is_malformed() {
    let partitions = [("t".into(), [5].into())].into();
    let empty = State::empty(Producer { id: 1, epoch: 2 }, None, 3);
    let old = State { phase: Phase::Prepared(Commit), partitions, updated_ms: 6, started_ms: 7, ..empty };
    let new = State { previous: Some(Producer { id: 8, epoch: 4 }), next_id: Some(9), is_v2: true, ..old.clone() };
    let long = |number: i64| number.to_be_bytes();
    let (key, head, times) =
        (b"\0\0\0\x02tx", [&long(1)[..], &[0, 2, 0, 0, 0, 3, 2]].concat(), [long(6), long(7)].concat());
    let v0 = [&[0, 0], &head[..], b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x05", &times].concat();
    let tags = [&[4, 0, 8], &long(8)[..], &[1, 8], &long(9), &[2, 2, 0, 2, 0x90, 0x4e, 2, 0, 4]].concat();
    let v1 = [&[0, 1], &head[..], b"\x02\x02t\x02\0\0\0\x05\0", &times, &tags].concat();

    let mut written = Vec::new();
    Record(ID, Some(&new)).put_key(&mut written);
    Record(ID, Some(&new)).put_value(&mut written);
    assert_eq!(written, [&key[..], &v1].concat());
    for (value, state) in [(v0, old), (v1, new)] {
        assert_eq!(decode(key, Some(&value)), Some(Some((ID, Some(state)))));
        assert!((0..value.len()).all(|len| decode(key, Some(&value[..len])).is_none()));
    }
}
