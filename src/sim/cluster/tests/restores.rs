//! Nodes that are put back from a copy of their disks.

use std::path::Path;
use std::rc::Rc;

use super::fixture::*;
use crate::controller::{BrokerRun, Command};
use crate::env::{Env, Priority};
use crate::protocol::testing::BatchBuilder;
use crate::sim::cluster::Cluster;
use crate::sim::cluster::checks::Entry;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::run::run;
use crate::sim::cluster::shape::{BOTH_DIRS, DATA, Shape};
use crate::sim::cluster::workload::Batch;
use crate::sim::drive::Drive;
use crate::types::planted::{Fault, plant};
use crate::types::{NodeId, PartitionId};

/// No generation is written in the time that a few records take.
fn slow_generations() -> Shape {
    Shape { session_ms: 6000, ..quartet() }
}

impl Cluster {
    /// Copies broker 1 while it runs, and kills it a few records later, so that the copy has its latest generation.
    async fn crash_just_after_a_snapshot(self: &Rc<Self>, id: PartitionId, first_to_die: &[i32]) {
        let copy = self.node(1).copy();
        self.commit(id, 5).await;
        for &node in first_to_die {
            self.kill_and_fence(node).await;
        }
        self.kill_and_fence(1).await;
        self.node(1).put_back(copy);
        // The checkers cannot know yet either.
        self.audit.excuse_short_replica(1);
    }

    fn set_aside_on(&self, node: i32) -> usize {
        let files = self.node(node).host.with_drive(|drive| drive.list(&Path::new(DATA).join("truncated")));
        files.unwrap_or_default().iter().filter(|file| file.len > 0).count()
    }
}

async fn last_leader_returns_from(c: &Rc<Cluster>, id: PartitionId, copy: Drive) {
    c.until_healthy().await;
    c.commit(id, 5).await;
    // The checkers look at the high watermark only now and then.
    c.sleep_ms(100).await;
    for node in [3, 2, 1] {
        c.stop(node).await;
    }
    c.node(1).put_back(copy);
    [1, 3].into_iter().for_each(|node| c.node(node).start());
    c.sleep_ms(4000).await;
    assert!(c.node(1).replica(id).is_none_or(|replica| replica.leads.is_none()) && c.health().is_err());
    c.recover(id).await;
}

async fn restore_a_stopped_copy(c: &Rc<Cluster>) {
    let id = c.boot_with_topic(&[]).await;
    c.stop(1).await;
    let copy = c.node(1).copy();
    c.node(1).start();
    last_leader_returns_from(c, id, copy).await;
}

#[test]
fn a_copy_from_an_earlier_run_does_not_lead() {
    for shape in [trio(), quartet()] {
        scenario(shape, restore_a_stopped_copy);
    }
}

#[test]
fn a_snapshot_from_the_last_run_does_not_lead() {
    for shape in [trio(), quartet()] {
        with_topic(shape, async |c, id| {
            // The last voter to stop has no controller to record its last generation.
            if c.shape.voters.contains(&1) {
                c.audit.excuse_short_replica(1);
            }
            last_leader_returns_from(c, id, c.node(1).copy()).await;
        });
    }
}

#[test]
fn the_checkers_notice_a_broker_that_ignores_its_generations() {
    assert_caught(Fault::GenerationsIgnored, quartet(), restore_a_stopped_copy, &["electable: "]);
}

#[test]
fn a_snapshot_is_told_from_a_crash_by_the_generations_that_followed_it() {
    recovers_from(quartet(), async |c, id| {
        let copy = c.node(1).copy();
        c.commit(id, 5).await;
        c.sleep_ms(c.shape.session_ms).await;
        for node in [3, 2, 1] {
            c.kill_and_fence(node).await;
        }
        c.node(1).put_back(copy);
        c.start_and_unfence(1).await;
        assert_eq!((c.state(id).leader, ids(&c.state(id).eligible)), (None, vec![2]));
    });
}

#[test]
fn an_idle_cluster_records_no_generations() {
    scenario(quartet(), async |c| {
        c.boot_with_topic(&[]).await;
        c.sleep_ms(2 * c.shape.session_ms).await;
        let applied = || c.node(CONTROLLER).quorum().unwrap().applied();
        let before = applied();
        c.sleep_ms(5 * c.shape.session_ms).await;
        assert_eq!(applied(), before);
    });
}

#[test]
fn only_the_replicas_of_the_restored_directory_are_written_off() {
    scenario(Shape { log_dirs: &BOTH_DIRS, ..quartet() }, async |c| {
        let one = c.boot_with_topic(&[]).await;
        let other = c.add_topic("other", &[]).await;
        let is_in_data = |name| c.node(1).host.with_drive(|drive| drive.find(&Path::new(DATA).join(name)).is_ok());
        c.stop(1).await;
        assert_ne!(is_in_data("topic-0"), is_in_data("other-0"));
        let (restored, kept) = if is_in_data("topic-0") { (one, other) } else { (other, one) };
        let copy = c.node(1).copy();
        c.boot().await;
        c.commit(one, 3).await;
        c.commit(other, 3).await;
        for node in [3, 2, 1] {
            c.stop(node).await;
        }
        c.node(1).host.with_drive(|drive| drive.put_back(Path::new(DATA), &copy));
        c.start_and_unfence(1).await;
        assert_eq!((c.state(restored).leader, c.state(kept).leader), (None, Some(NodeId(1))));
        c.recover(restored).await;
    });
}

#[test]
fn a_restored_replica_of_a_compacted_topic_is_copied_anew() {
    let traces = scenario(quartet(), async |c| {
        let id = c.boot_with_topic(&[("cleanup.policy", "compact")]).await;
        c.stop(2).await;
        let copy = c.node(2).copy();
        c.boot().await;
        c.node(2).put_back(copy);
        c.recover(id).await;
    });
    assert!(traces.iter().all(|trace| trace.log.contains("partition topic-0 starts again from offset 0")));
}

#[test]
fn a_replica_that_was_eligible_when_it_was_restored_keeps_no_deleted_key() {
    let settings =
        [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1"), ("delete.retention.ms", "100")];
    scenario(Shape { min_isr: 3, segment_bytes: 4000, ..quartet() }, async |c| {
        let id = c.boot_with_topic(&settings).await;
        let write = async |entry| {
            let batch = Batch::new(c, vec![entry], BatchBuilder::new());
            Client::new(c).produce(c.leader(id).await.node, id, -1, &[batch]).await[0].unwrap();
        };
        let entry = Entry { key: "deleted".into(), ..c.new_entry(600) };
        write(entry.clone()).await;
        c.stop(2).await;
        let copy = c.node(2).copy();
        c.boot().await;
        c.commit(id, 1).await;
        write(Entry { value: None, ..entry }).await;
        c.commit(id, 20).await;
        // One compaction removes the key, and a later one its tombstone.
        c.sleep_ms(3000).await;
        c.stop(2).await;
        assert_eq!(ids(&c.state(id).eligible), [2]);
        c.node(2).put_back(copy);
        c.recover(id).await;
    });
}

async fn short_leader_meets(c: &Rc<Cluster>, witness: i32) {
    let id = c.boot_with_topic(&[]).await;
    c.crash_just_after_a_snapshot(id, &[3, 2]).await;
    c.start_and_unfence(1).await;
    c.until_isr(id, &[1]).await;
    c.start_and_unfence(witness).await;
    c.until("the short leader is deposed", || c.state(id).leader != Some(NodeId(1)) || c.state(id).isr.len() > 1).await;
    c.recover(id).await;
    assert_eq!((c.end_on(1, id), c.set_aside_on(witness)), (7, 0));
}

#[test]
fn a_leader_from_a_snapshot_just_before_its_crash_gives_way_to_a_longer_log() {
    // Broker 2 is eligible and broker 3 is not. Neither has stored how far its records were committed.
    for witness in [2, 3] {
        scenario(slow_generations(), async |c| short_leader_meets(c, witness).await);
    }
}

#[test]
fn the_checkers_notice_a_follower_that_never_objects() {
    let complaints = ["lost: ", "changed: ", "electable: "];
    assert_caught(
        Fault::TruncationUnchecked,
        slow_generations(),
        async |c| short_leader_meets(c, 3).await,
        &complaints,
    );
}

#[test]
fn a_follower_that_knows_more_to_be_committed_deposes_a_leader_that_has_taken_writes() {
    recovers_from(slow_generations(), async |c, id| {
        let copy = c.node(1).copy();
        c.commit(id, 5).await;
        c.sleep_ms(100).await;
        c.stop(3).await;
        c.stop(2).await;
        c.kill_and_fence(1).await;
        c.node(1).put_back(copy);
        c.audit.excuse_short_replica(1);
        c.start_and_unfence(1).await;
        c.until_isr(id, &[1]).await;
        c.write(1, id, 1).await.unwrap();
        c.start_and_unfence(3).await;
        // Broker 3 may lack some of what broker 2 has.
        c.until_isr(id, &[]).await;
        assert_eq!((ids(&c.state(id).eligible), c.end_on(3, id)), (vec![2], 6));
    });
}

#[test]
fn records_whose_offsets_were_used_again_are_recorded_as_lost_and_set_aside() {
    with_topic(Shape { min_isr: 1, ..slow_generations() }, async |c, id| {
        let copy = c.node(1).copy();
        c.commit(id, 5).await;
        c.sleep_ms(100).await;
        c.stop(3).await;
        c.stop(2).await;
        c.node(1).put_back(copy);
        c.audit.ledger.borrow_mut().of(id).allow_losses();
        c.start_and_unfence(1).await;
        c.commit(id, 2).await;
        assert_eq!(c.audit.image().last_loss(id), None);
        c.recover(id).await;
        assert!(c.audit.image().last_loss(id).is_some());
        assert_eq!([1, 2, 3].map(|node| (c.end_on(node, id), c.set_aside_on(node))), [(4, 0), (4, 1), (4, 1)]);
    });
}

#[test]
fn what_an_unclean_election_cuts_is_kept_for_a_week() {
    scenario(Shape { min_isr: 1, ..quartet() }, async |c| {
        let id = c.boot_with_topic(&[("unclean.leader.election.enable", "true")]).await;
        c.stop(2).await;
        c.stop(3).await;
        c.commit(id, 5).await;
        c.kill_and_fence(1).await;
        c.start_and_unfence(2).await;
        c.until_isr(id, &[2]).await;
        c.recover(id).await;
        c.sleep_ms(5000).await;
        assert_eq!((c.end_on(1, id), c.set_aside_on(1)), (2, 1));
        c.node(1).host.jump_clock(8 * 24 * 3_600_000);
        c.until("it has expired", || c.set_aside_on(1) == 0).await;
    });
}

/// Voters 1 and 2 commit without voter 3. Then voter 1 forgets that, and meets only voter 3.
async fn forgetful_majority(c: &Rc<Cluster>) {
    let id = c.boot_with_topic(&[]).await;
    c.stop(1).await;
    let copy = c.node(1).copy();
    c.boot().await;
    c.add_topic("second", &[]).await;
    c.until_healthy().await;
    c.stop(3).await;
    c.add_topic("third", &[]).await;
    c.node(2).kill();
    c.node(1).put_back(copy);
    [1, 3].into_iter().for_each(|node| c.node(node).start());
    c.sleep_ms(3000).await;
    assert_eq!(c.controller(), None, "elected by a forgetful voter");
    c.recover(id).await;
    assert!(c.audit.image().topic_named("third").is_some());
}

#[test]
fn a_restored_voter_makes_no_majority_with_one_that_is_behind() {
    scenario(Shape { min_isr: 1, ..Shape::new(&[1, 2, 3], &[4]) }, forgetful_majority);
}

#[test]
fn the_checkers_notice_a_restored_voter_that_votes() {
    plant(Fault::RestoredVoterVotes);
    assert!(run(0, Shape { min_isr: 1, ..Shape::new(&[1, 2, 3], &[4]) }, forgetful_majority).is_err());
}

#[test]
fn a_broker_that_meets_a_later_generation_of_its_own_run_exits() {
    with_topic(quartet(), async |c, id| {
        // What it would have sent after a snapshot of its memory, from which it has been resumed.
        let registered = c.audit.image().brokers[&NodeId(1)].clone();
        let (broker, directories) =
            (BrokerRun { node: NodeId(1), epoch: registered.epoch }, registered.directories.clone());
        let messenger = c.node(2).process().unwrap().apis.borrow()[0].shard().clone();
        c.audit.expect_failure_of(1);
        messenger.env.clone().spawn(Priority::Control, async move {
            messenger.command(Command::DirectoryGenerations { broker, directories, count: 1000 }).await.unwrap();
        });
        c.until("it exits", || c.node(1).process().is_none()).await;
        assert!(c.audit.last_words.take().unwrap().contains("gone back in time"));
        c.recover(id).await;
    });
}
