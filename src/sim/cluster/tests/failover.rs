//! Who may lead and who may join the ISR, after each kind of failure.

use std::rc::Rc;

use super::fixture::{
    CONTROLLER, TOPIC, assert_caught, ids, patient_quartet, quartet, recovers_from, scenario, with_topic,
};
use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::faults::damage_closed_segment;
use crate::sim::cluster::shape::Shape;
use crate::sim::stream::LinkFault;
use crate::types::planted::Fault;
use crate::types::{ErrorCode, NodeId, Offset};

/// Leaves broker 1 with two records that nobody else has, where the next leader has three others.
async fn diverge(c: &Rc<Cluster>) {
    let id = c.boot_with_topic(&[]).await;
    c.isolate(1);
    assert_eq!([c.write(1, id, 1).await, c.write(1, id, 1).await], [Ok(Offset(1)), Ok(Offset(2))]);
    c.node(1).cut_power();
    c.until_isr(id, &[2, 3]).await;
    c.commit(id, 3).await;
    c.recover(id).await;
    assert_eq!(c.end_on(1, id), 5);
}

#[test]
fn a_deposed_leader_cuts_its_log_where_the_epochs_part() {
    for trace in scenario(quartet(), diverge) {
        assert!(trace.log.contains("is cut back from where it diverged, at offset 1"), "{}", trace.log);
    }
}

#[test]
fn the_checkers_catch_a_follower_that_keeps_its_diverged_records() {
    assert_caught(Fault::NoEpochTruncation, quartet(), diverge, &["changed: node 1 has"]);
}

#[test]
fn a_restarted_follower_keeps_what_lies_above_its_high_watermark() {
    recovers_from(quartet(), async |c, id| {
        c.commit(id, 2).await;
        c.members.iter().for_each(|member| member.cut_power());
        c.node(CONTROLLER).start();
        c.until_isr(id, &[]).await;
        c.node(3).start();
        c.until_isr(id, &[3]).await;
        let replica = c.node(3).replica(id).unwrap();
        assert!(replica.high_watermark < Offset(3) && replica.log.next_offset() == Offset(3));
    });
}

/// The leader's proposal to add broker 3 is held up until that broker has come back with an empty disk.
async fn propose_a_run_that_is_over(c: &Rc<Cluster>) {
    let id = c.boot_with_topic(&[]).await;
    c.kill_until_isr(&[3], id, &[1, 2]).await;
    c.commit(id, 2).await;
    c.cut_one_way(1, CONTROLLER);
    c.node(3).start();
    c.until("broker 3 has caught up", || c.end_on(3, id) == 3).await;
    c.sleep_ms(200).await;
    c.node(3).kill();
    c.node(3).wipe();
    c.cut(1, 3);
    c.start_and_unfence(3).await;
    let epoch = c.state(id).epoch;
    c.heal();
    c.cut(1, 3);
    c.until("the controller has answered", || c.state(id).epoch > epoch).await;
    c.sleep_ms(200).await;
    assert_eq!(ids(&c.state(id).isr), [1, 2]);
    c.commit(id, 1).await;
    c.recover(id).await;
}

#[test]
fn a_wiped_broker_does_not_join_on_a_proposal_for_its_earlier_run() {
    scenario(patient_quartet(), propose_a_run_that_is_over);
}

#[test]
fn the_checkers_catch_a_controller_that_does_not_check_epochs() {
    let complaint = "electable: node 3 has topic-0 only up to 0 of 3";
    assert_caught(Fault::NoIsrEpochCheck, patient_quartet(), propose_a_run_that_is_over, &[complaint]);
}

#[test]
fn a_proposal_of_unknown_fate_is_sent_again_and_the_old_isr_counts_meanwhile() {
    recovers_from(Shape { lag_ms: 300, ..patient_quartet() }, async |c, id| {
        c.cut(1, 3);
        c.world.net.harm_between("node1", "node4", LinkFault::Silence);
        assert_eq!(c.write(1, id, -1).await, Err(ErrorCode::RequestTimedOut));
        assert_eq!((c.state(id).isr.len(), c.node(1).replica(id).unwrap().high_watermark), (3, Offset(1)));
        c.until_isr(id, &[1, 2]).await;
        assert_eq!(c.state(id).leader_epoch.0, 0);
    });
}

#[test]
fn an_eligible_replica_leads_after_the_last_leader_is_wiped_and_a_stale_one_never() {
    recovers_from(quartet(), async |c, id| {
        c.node(2).kill();
        c.commit(id, 2).await;
        c.node(3).cut_power();
        c.until_isr(id, &[1]).await;
        c.node(1).wipe();
        [1, 2].into_iter().for_each(|node| c.node(node).start());
        c.sleep_ms(2000).await;
        assert_eq!((c.state(id).leader, c.state(id).eligible), (None, vec![NodeId(3)]));
        c.node(3).start();
        assert_eq!(c.leader(id).await.node, 3);
    });
}

#[test]
fn an_unclean_election_prefers_a_later_epoch_to_a_longer_log_and_to_the_first_replica() {
    scenario(Shape { min_isr: 1, ..Shape::new(&[5], &[1, 2, 3, 4]) }, async |c| {
        let id = c.boot_with_empty_topic(1, &[1, 2, 3, 4]).await;
        c.commit(id, 1).await;
        c.isolate(1);
        for _ in 0..5 {
            c.write(1, id, 1).await.unwrap();
        }
        for (node, isr) in [(1, &[2, 3, 4][..]), (2, &[3, 4]), (3, &[4])] {
            c.kill_until_isr(&[node], id, isr).await;
            c.commit(id, 1).await;
        }
        c.kill_until_isr(&[4], id, &[]).await;
        c.heal();
        [1, 2, 3].into_iter().for_each(|node| c.node(node).start());
        c.until("three brokers serve", || [1, 2, 3].iter().all(|&node| c.node(node).is_serving())).await;
        assert_eq!([1, 2, 3].map(|node| c.end_on(node, id)), [6, 2, 3]);

        c.audit.ledger.borrow_mut().of(id).allow_losses();
        c.eventually(async || Client::new(c).elect(true).await.map_err(|code| code.to_string())).await;
        assert_eq!(c.leader(id).await.node, 3);
        c.recover(id).await;
        assert_eq!(c.end_on(4, id), 4);
    });
}

#[test]
fn an_unclean_election_by_the_setting_waits_for_a_whole_replica_rather_than_take_an_empty_one() {
    scenario(quartet(), async |c| {
        let id = c.boot_with_topic(&[("unclean.leader.election.enable", "true")]).await;
        c.members.iter().for_each(|member| member.cut_power());
        c.node(1).wipe();
        c.node(CONTROLLER).start();
        c.until_isr(id, &[]).await;
        c.node(1).start();
        c.sleep_ms(2000).await;
        assert_eq!(c.state(id).leader, None);
        c.recover(id).await;
        assert_eq!(c.end_on(1, id), 2);
    });
}

#[test]
fn a_replica_whose_journal_was_given_up_is_not_elected_before_one_that_has_its_own() {
    recovers_from(quartet(), async |c, id| {
        c.members.iter().for_each(|member| member.cut_power());
        c.node(CONTROLLER).start();
        c.until_isr(id, &[]).await;
        assert_eq!(ids(&c.state(id).eligible), [2, 3]);
        c.node(3).host.with_drive(|drive| drive.rename("/data/journal".as_ref(), "/data/old".as_ref())).unwrap();
        c.start_and_unfence(3).await;
        assert_eq!((c.state(id).leader, ids(&c.state(id).eligible)), (None, vec![2]));
    });
}

#[test]
fn a_paused_follower_copies_a_topic_that_has_taken_the_name_of_a_deleted_one() {
    let traces = scenario(Shape { shards: 2..=2, ..quartet() }, async |c| {
        c.boot().await;
        let (mut client, mut last) = (Client::new(c), None);
        for is_first in [true, false] {
            client.create_topic(TOPIC, 40, &[1, 2, 3], &[]).await.unwrap();
            let topic = c.audit.image().topic_named(TOPIC).unwrap().clone();
            for (id, _) in topic.partitions_with_ids() {
                c.commit(*last.insert(id), 1).await;
            }
            if is_first {
                c.sleep_ms(2500).await;
                c.node(3).host.pause();
                client.avoided = Some(3);
                client.delete_topic(TOPIC).await.unwrap();
                c.until("broker 3 is fenced", || !c.audit.image().is_active(NodeId(3))).await;
            }
        }
        c.node(3).host.resume();
        c.recover(last.unwrap()).await;
    });
    assert!(traces.iter().all(|trace| !trace.log.contains("takes no more writes")));
}

#[test]
fn a_damaged_leader_steps_down_and_copies_its_log_again() {
    let traces = recovers_from(Shape { segment_bytes: 2000, ..quartet() }, async |c, id| {
        c.commit(id, 8).await;
        c.stop(1).await;
        c.node(1).host.with_drive(|drive| damage_closed_segment(drive, "topic-0")).unwrap();
        [2, 3].into_iter().for_each(|node| c.node(node).kill());
    });
    assert!(traces.iter().all(|trace| trace.tally["damaged log repaired"] == 1));
}

#[test]
fn a_late_registration_of_a_dead_run_does_not_replace_the_live_one() {
    recovers_from(patient_quartet(), async |c, _| {
        // A kill may drop what the link had yet to deliver, so it takes several to be sure.
        for _ in 0..8 {
            c.node(1).wipe();
            c.node(1).start();
            // It names its new directory just before it asks to be registered.
            let is_named = |drive: &mut crate::sim::drive::Drive| drive.find("/data/meta.properties".as_ref()).is_ok();
            while !c.node(1).host.with_drive(is_named) {
                c.world.sleep(std::time::Duration::from_micros(20)).await;
            }
            c.world.net.harm_between("node1", "node4", LinkFault::Stall(std::time::Duration::from_millis(300)));
            c.sleep_ms(20).await;
            c.node(1).kill();
            c.node(1).start();
            c.sleep_ms(400).await;
        }
    });
}

#[test]
fn a_deletion_of_records_is_not_confirmed_while_an_eligible_replica_could_bring_them_back() {
    recovers_from(Shape { min_isr: 3, ..quartet() }, async |c, id| {
        c.kill_until_isr(&[2], id, &[1, 3]).await;
        let trim = async || Client::new(c).trim(c.leader(id).await, TOPIC, id, Offset(1)).await;
        assert_eq!(trim().await, Err(ErrorCode::RequestTimedOut));
        c.node(2).start();
        c.eventually(async || trim().await.map_err(|code| code.to_string())).await;
    });
}

#[test]
fn a_follower_joins_only_once_it_has_stored_the_start_of_the_log() {
    with_topic(quartet(), async |c, id| {
        c.commit(id, 3).await;
        c.kill_until_isr(&[2], id, &[1, 3]).await;
        Client::new(c).trim(c.leader(id).await, TOPIC, id, Offset(3)).await.unwrap();
        c.node(2).start();
        let controller = c.node(CONTROLLER).quorum().unwrap();
        controller.changed().until(|| controller.image().partition(id).unwrap().isr.len() == 3).await;
        [1, 2].into_iter().for_each(|node| c.node(node).cut_power());
        c.node(3).kill();
        // Only a replica that leaves an ISR which is too small without it stays eligible.
        controller.changed().until(|| controller.image().partition(id).unwrap().isr.len() == 2).await;
        c.node(2).start();
        c.until_isr(id, &[2]).await;
        c.recover(id).await;
    });
}

#[test]
fn the_scrubber_has_a_running_leader_or_follower_repair_what_nobody_reads() {
    for victim in [1, 2] {
        let traces = with_topic(Shape { segment_bytes: 2000, scrubs: true, ..quartet() }, async |c, id| {
            c.commit(id, 8).await;
            c.sleep_ms(3000).await;
            let log = c.node(victim).replica(id).unwrap().log;
            c.node(victim).host.with_drive(|drive| damage_closed_segment(drive, "topic-0")).unwrap();
            c.until("it is emptied", || log.truncations() > 0).await;
            c.recover(id).await;
        });
        assert!(traces.iter().all(|trace| trace.tally["damaged log repaired"] == 1));
    }
}
