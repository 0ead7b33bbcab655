//! What a leader lets in: markers, and the batches that wait for a coordinator's word.

use std::rc::Rc;
use std::sync::Arc;

use super::rig::{Replica, Rig, checked, marker};
use crate::protocol::marker::Marker;
use crate::protocol::marker::Outcome::{Abort, Commit};
use crate::protocol::testing::BatchBuilder;
use crate::replica::{Acks, Append, Effect, Leader, TransactionInfo, VerificationGuard};
use crate::sim::effects::{answers, append, effects_of};
use crate::types::ErrorCode::{self, *};
use crate::types::{LeaderEpoch, Waiter};

const PRODUCER: i64 = 7;

fn batch(epoch: i16, sequence: i32) -> BatchBuilder {
    BatchBuilder::new().record(None, b"v", 1).producer(PRODUCER, epoch, sequence)
}

fn guard_among(effects: &[Effect]) -> Option<Rc<VerificationGuard>> {
    effects.iter().find_map(|effect| if let Effect::Verify(guard) = effect { Some(guard.clone()) } else { None })
}

fn refusals(effects: Vec<Effect>) -> Vec<ErrorCode> {
    answers(effects).filter_map(|(_, result)| result.err()).collect()
}

fn write(
    replica: &mut Replica,
    epoch: i16,
    sequence: i32,
    adds: bool,
) -> Result<Option<Rc<VerificationGuard>>, ErrorCode> {
    let transaction = Some(Arc::new(TransactionInfo { transactional_id: "id".into(), adds }));
    let write =
        Append { transaction, ..append(replica.log.id, checked(batch(epoch, sequence).transactional()), Acks::Leader) };
    let effects = effects_of(&replica.sim, |cx| replica.leader.append(write, Waiter(0), cx));
    let guard = guard_among(&effects);
    refusals(effects).pop().map_or(Ok(guard), Err)
}

fn ask(replica: &mut Replica, epoch: i16, sequence: i32, adds: bool) -> Rc<VerificationGuard> {
    write(replica, epoch, sequence, adds).unwrap().expect("the coordinator is asked")
}

/// Gives the refusals.
fn answer(replica: &mut Replica, guard: &Rc<VerificationGuard>, verdict: Result<(), ErrorCode>) -> Vec<ErrorCode> {
    refusals(effects_of(&replica.sim, |cx| replica.leader.on_verified(guard, verdict, cx)))
}

fn mark(replica: &mut Replica, marker: Marker) -> Result<i64, ErrorCode> {
    replica.leader.write_marker(&replica.sim, marker).map(|(end, _)| end.0)
}

#[test]
fn only_a_transactions_first_batch_asks_and_the_others_keep_their_order_behind_it() {
    Rig::new(0).run(async |replica| {
        let guard = ask(replica, 0, 0, false);
        assert!(write(replica, 0, 1, false).unwrap().is_none());
        assert_eq!(replica.log.next_offset().0, 0);
        assert_eq!(answer(replica, &guard, Ok(())), []);
        assert!(write(replica, 0, 2, false).unwrap().is_none());
        assert_eq!(mark(replica, marker(PRODUCER, 0, Commit, false)), Ok(4));
        let guard = ask(replica, 0, 3, false);
        assert_eq!(answer(replica, &guard, Err(InvalidTxnState)), [InvalidTxnState]);
        assert_eq!(replica.log.next_offset().0, 4);
    });
}

#[test]
fn a_marker_voids_a_confirmation_unless_it_ends_the_transaction_before() {
    let cases =
        [(3, false, Some(InvalidTxnState)), (4, true, Some(InvalidProducerEpoch)), (3, true, None), (2, false, None)];
    for (epoch, is_v2, refusal) in cases {
        Rig::new(0).run(async |replica| {
            let guard = ask(replica, 3, 0, is_v2);
            mark(replica, marker(PRODUCER, epoch, Abort, is_v2)).unwrap();
            assert_eq!(answer(replica, &guard, Ok(())), Vec::from_iter(refusal));
            assert_eq!(replica.log.open_transaction(PRODUCER).is_some(), refusal.is_none());
        });
    }
}

#[test]
fn a_batch_of_another_epoch_needs_its_own_confirmation() {
    Rig::new(0).run(async |replica| {
        let guard = ask(replica, 0, 0, true);
        write(replica, 1, 0, true).unwrap();
        let next = guard_among(&effects_of(&replica.sim, |cx| replica.leader.on_verified(&guard, Ok(()), cx))).unwrap();
        assert_eq!((next.producer_epoch, replica.log.next_offset().0), (1, 1));
        assert_eq!(answer(replica, &guard, Err(InvalidTxnState)), [], "an answer counts once");
        let successor = Leader::new(replica.store.clone(), replica.log.clone(), LeaderEpoch(1));
        let leader = std::mem::replace(&mut replica.leader, successor);
        let failed = refusals(effects_of(&replica.sim, |cx| leader.resign(NotLeaderOrFollower, cx))).len();
        assert_eq!((failed, answer(replica, &next, Ok(())), replica.log.next_offset().0), (2, vec![], 1));
    });
}

#[test]
fn without_a_coordinator_the_producer_retries_and_its_second_batch_cannot_overtake() {
    Rig::new(0).run(async |replica| {
        for (sequence, verdict, refusal) in [
            (5, Err(CoordinatorNotAvailable), Some(NotEnoughReplicas)),
            (6, Ok(()), Some(OutOfOrderSequenceNumber)),
            (5, Ok(()), None),
        ] {
            let guard = ask(replica, 0, sequence, false);
            assert_eq!(answer(replica, &guard, verdict), Vec::from_iter(refusal));
        }
    });
}

#[test]
fn with_an_epoch_for_each_transaction_sequences_start_at_zero_and_late_batches_are_fenced() {
    Rig::new(0).run(async |replica| {
        for epoch in 0..2 {
            let guard = ask(replica, epoch, 1, true);
            assert_eq!(answer(replica, &guard, Ok(())), [OutOfOrderSequenceNumber]);
            let guard = ask(replica, epoch, 0, true);
            assert_eq!(answer(replica, &guard, Ok(())), []);
            mark(replica, marker(PRODUCER, epoch + 1, Commit, true)).unwrap();
            assert_eq!(write(replica, epoch, 1, true).err(), Some(InvalidProducerEpoch));
        }
    });
}

#[test]
fn old_producers_and_coordinators_write_no_marker_also_after_a_power_cut() {
    let (mut rig, ended) = (Rig::new(0), marker(PRODUCER, 1, Commit, true));
    rig.run(async |replica| {
        replica.transact(PRODUCER, 0, Commit);
        replica.commit_all().await;
    });
    rig.cut_power();
    rig.run(async |replica| {
        assert_eq!(mark(replica, Marker { producer_epoch: 0, ..ended }), Err(InvalidProducerEpoch));
        assert_eq!(mark(replica, Marker { coordinator_epoch: 4, ..ended }), Err(TransactionCoordinatorFenced));
        assert_eq!(mark(replica, ended), Ok(3), "a duplicate");
        replica.put(PRODUCER, 0);
        assert_eq!(mark(replica, ended), Err(InvalidProducerEpoch), "it must not end the next transaction");
        assert_eq!(mark(replica, Marker { is_v2: false, outcome: Abort, ..ended }), Ok(5), "an abort by hand");
    });
}

#[test]
fn a_producer_writes_nothing_outside_its_open_transaction() {
    Rig::new(0).run(async |replica| {
        replica.put(PRODUCER, 0);
        assert_eq!(replica.offer(batch(0, 1)), Some(Err(InvalidTxnState)));
        replica.end(PRODUCER, Commit, false);
        assert_eq!(replica.offer(batch(0, 1)), None);
    });
}

#[test]
fn a_coordinators_batches_are_fenced_by_epoch_and_never_taken_for_retries() {
    Rig::new(0).run(async |replica| {
        let mut admit =
            |epoch| replica.leader.write_for_coordinator(&replica.sim, checked(batch(epoch, -1).transactional()));
        assert_eq!(
            [1, 1, 0].map(|epoch| admit(epoch).map(|(end, _)| end.0)),
            [Ok(1), Ok(2), Err(InvalidProducerEpoch)]
        );
    });
}
