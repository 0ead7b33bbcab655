//! Transactions whose coordinator, leader or requests fail at a chosen moment.

use std::rc::Rc;

use super::fixture::{patient_quartet, quartet, scenario, with_topic};
use crate::coordinator::home_of;
use crate::coordinator::transaction::TRANSACTIONS_TOPIC;
use crate::protocol::marker::Outcome;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::run::run;
use crate::sim::cluster::workload::Generation;
use crate::types::planted::{Fault, plant};
use crate::types::{ErrorCode, Offset, PartitionId};

const NAME: &str = "application";

async fn until_stable_at(c: &Rc<Cluster>, id: PartitionId, end: i64) {
    let leader = c.leader(id).await.node;
    c.until("all is stable", || c.node(leader).replica(id).unwrap().log.stable_offset() == Offset(end)).await;
}

#[test]
fn a_new_coordinator_finishes_the_commit_that_the_old_one_could_not_deliver() {
    for generation in [Generation::Older, Generation::Newer] {
        scenario(patient_quartet(), async |c| {
            c.boot().await;
            let mut it = c.start_transactor(NAME, generation).await;
            let coordinator = c.leader(home_of(&c.audit.image(), TRANSACTIONS_TOPIC, NAME).unwrap()).await.node;
            let (leader, other) = (coordinator % 3 + 1, (coordinator + 1) % 3 + 1);
            Client::new(c).create_topic("apart", 1, &[leader, other], &[]).await.unwrap();
            let id = PartitionId { topic: c.audit.image().topic_named("apart").unwrap().id, index: 0 };
            let number = it.begin();
            it.write(number, id).await.unwrap();
            // Below its minimum the partition takes no marker.
            c.kill_until_isr(&[other], id, &[leader]).await;
            it.end(number, Outcome::Commit).await.unwrap();
            c.node(coordinator).wipe();
            assert_eq!(c.end_on(leader, id), 1);
            c.node(other).start();
            until_stable_at(c, id, 2).await;
            c.recover(id).await;
        });
    }
}

#[test]
fn a_transaction_stays_open_through_a_blackout_and_then_times_out() {
    with_topic(quartet(), async |c, id| {
        let mut it = c.start_transactor(NAME, Generation::Newer).await;
        let number = it.begin();
        it.write(number, id).await.unwrap();
        c.members.iter().for_each(|member| member.cut_power());
        c.boot().await;
        until_stable_at(c, id, 3).await;
        assert_eq!(it.end(number, Outcome::Commit).await, Err(ErrorCode::InvalidTxnState));
        c.recover(id).await;
    });
}

async fn write_after_the_abort(c: &Rc<Cluster>) {
    let id = c.boot_with_topic(&[]).await;
    let mut it = c.start_transactor(NAME, Generation::Older).await;
    let number = it.begin();
    it.write(number, id).await.unwrap();
    let late = it.batch(number, id);
    it.end(number, Outcome::Abort).await.unwrap();
    until_stable_at(c, id, 3).await;
    let answers = it.client.produce(1, id, -1, &[late]).await;
    c.recover(id).await;
    assert_eq!(answers, [Err(ErrorCode::TransactionAbortable)]);
}

#[test]
fn a_write_that_comes_after_its_marker_is_refused() {
    scenario(quartet(), write_after_the_abort);
}

#[test]
fn the_checkers_catch_the_hanging_transaction_that_verification_prevents() {
    let mut shape = quartet();
    shape.settings.push(("transaction.partition.verification.enable", "false"));
    let failure = run(0, shape, write_after_the_abort).err().expect("nothing has noticed");
    assert!(failure.what.contains("a transaction is open since 3"), "{failure:?}");
}

#[test]
fn the_checkers_catch_a_fetch_that_hides_an_abort() {
    plant(Fault::UnlistedAborts);
    let failure = run(0, quartet(), async |c| {
        write_after_the_abort(c).await;
        let id = c.audit.image().topic_named(super::fixture::TOPIC).unwrap().partitions_with_ids().next().unwrap().0;
        _ = Client::new(c).read_committed(id, Offset(1)).await;
    });
    let failure = failure.err().expect("nothing has noticed");
    assert!(failure.what.starts_with("aborted read: "), "{failure:?}");
}

#[test]
fn a_commit_does_not_take_in_an_earlier_epochs_write_that_has_no_marker() {
    let mut shape = quartet();
    shape.settings.push(("transaction.partition.verification.enable", "false"));
    with_topic(shape, async |c, id| {
        let mut it = c.start_transactor(NAME, Generation::Older).await;
        let stray = [it.batch(it.begin(), id)];
        assert_eq!(it.client.produce(1, id, -1, &stray).await, [Ok(Offset(1))]);
        it.init().await.unwrap();
        let number = it.begin();
        it.write(number, id).await.unwrap();
        it.end(number, Outcome::Commit).await.unwrap();
        until_stable_at(c, id, 5).await;
        c.recover(id).await;
    });
}
