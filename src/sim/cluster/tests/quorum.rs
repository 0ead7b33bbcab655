//! How the quorum is bootstrapped, and how voters leave and return.

use std::rc::Rc;

use super::fixture::{scenario, trio, with_topic};
use crate::sim::cluster::Cluster;
use crate::sim::cluster::shape::Shape;
use crate::types::Id;

fn voters_only() -> Shape {
    Shape::new(&[1, 2, 3], &[])
}

impl Cluster {
    fn incarnation_on(&self, node: i32) -> Option<Id> {
        Some(self.node(node).quorum()?.image().identity.incarnation).filter(|&id| id != Id::default())
    }

    fn directory_of(&self, node: i32) -> Id {
        let voters = self.node(self.controller().unwrap()).quorum().unwrap().status().voters;
        voters.iter().find(|voter| voter.node.0 == node).unwrap().directory
    }

    fn follower(&self) -> i32 {
        self.controller().unwrap() % 3 + 1
    }

    /// Starts all, and returns at the moment when node 1 alone has the bootstrap record.
    async fn bootstrap(self: &Rc<Self>) -> Id {
        self.start_all();
        self.until("node 1 has a quorum", || self.node(1).quorum().is_some()).await;
        self.node(1).quorum().unwrap().changed().until(|| self.incarnation_on(1).is_some()).await;
        assert_eq!([2, 3].map(|node| self.incarnation_on(node)), [None; 2]);
        self.incarnation_on(1).unwrap()
    }
}

#[test]
fn a_bootstrap_needs_all_voters() {
    scenario(voters_only(), async |c| {
        [1, 2].into_iter().for_each(|node| c.node(node).start());
        c.sleep_ms(5000).await;
        assert_eq!((c.incarnation_on(1), c.incarnation_on(2), c.controller()), (None, None, None));
        c.boot().await;
        assert_eq!(c.audit.image().identity.voters.len(), 3);
    });
}

#[test]
fn a_listed_voter_adopts_the_bootstrap_record_late() {
    scenario(voters_only(), async |c| {
        let incarnation = c.bootstrap().await;
        c.node(3).cut_power();
        c.until("two voters elect a controller", || c.controller().is_some()).await;
        c.boot().await;
        assert_eq!(c.incarnation_on(3), Some(incarnation));
        assert_eq!(c.directory_of(3), c.audit.image().identity.voters[2].directory);
    });
}

#[test]
fn the_first_voter_wiped_before_anyone_adopts_bootstraps_anew() {
    scenario(voters_only(), async |c| {
        let first = c.bootstrap().await;
        c.node(1).wipe();
        c.boot().await;
        assert_ne!(c.incarnation_on(1), Some(first));
        assert_eq!([2, 3].map(|node| c.incarnation_on(node)), [c.incarnation_on(1); 2]);
    });
}

#[test]
fn the_first_voter_wiped_after_one_has_adopted_joins_that_cluster() {
    scenario(voters_only(), async |c| {
        let first = c.bootstrap().await;
        c.node(3).kill();
        c.until("node 2 adopts", || c.incarnation_on(2).is_some()).await;
        [1, 2].into_iter().for_each(|node| c.node(node).kill());
        c.node(1).wipe();
        // A majority is new, and must not bootstrap a second cluster.
        [1, 3].into_iter().for_each(|node| c.node(node).start());
        c.sleep_ms(3000).await;
        c.boot().await;
        assert_eq!([1, 2, 3].map(|node| c.incarnation_on(node)), [Some(first); 3]);
    });
}

#[test]
fn a_wiped_voter_is_replaced_through_a_learner() {
    replace_a_wiped_voter(trio());
}

#[test]
fn a_wiped_voter_is_replaced_at_level_3_too() {
    replace_a_wiped_voter(Shape { settings: vec![("bobbin.version.max", "3")], ..trio() });
}

fn replace_a_wiped_voter(shape: Shape) {
    let traces = with_topic(shape, async |c, id| {
        let (wiped, other) = (c.follower(), c.follower() % 3 + 1);
        let old_self = c.directory_of(wiped);
        c.node(other).kill();
        c.node(wiped).wipe();
        c.node(wiped).start();
        c.sleep_ms(4000).await;
        assert_eq!(c.controller(), None, "it has forgotten its votes, so it makes no majority");
        c.recover(id).await;
        assert_ne!(c.directory_of(wiped), old_self);
    });
    for log in traces.iter().map(|trace| &trace.log) {
        let steps = ["does not vote", "leaves the quorum", "has caught up, and votes"].map(|step| log.find(step));
        assert!(steps[0].is_some() && steps.is_sorted(), "{log}");
    }
}

#[test]
fn a_voter_that_is_far_behind_catches_up_from_a_snapshot() {
    let traces = with_topic(Shape { snapshot_slack: 500, ..trio() }, async |c, id| {
        let (absent, present) = (c.follower(), c.controller().unwrap());
        let held = c.node(absent).quorum().unwrap().applied();
        c.node(absent).kill();
        let mut client = crate::sim::cluster::client::Client::new(c);
        for number in 0.. {
            _ = client.create_topic(&format!("more{number}"), 1, &[present], &[]).await;
            if c.node(present).quorum().unwrap().records_after(held + 2).is_none() && number > 5 {
                break;
            }
        }
        tracing::info!("SIM the voter returns");
        c.recover(id).await;
    });
    for log in traces.iter().map(|trace| &trace.log) {
        assert!(log.split_once("SIM the voter returns").unwrap().1.contains("continues from a snapshot"), "{log}");
    }
}

#[test]
fn one_voter_grows_to_three() {
    scenario(trio(), async |c| {
        c.members.iter().for_each(|member| member.shape.borrow_mut().voters = vec![1]);
        c.start_all();
        c.until("all serve", || c.members.iter().all(|member| member.is_serving())).await;
        let incarnation = c.incarnation_on(1);
        for member in &c.members {
            c.stop(member.id.0).await;
            member.shape.replace(trio());
            c.start_and_unfence(member.id.0).await;
        }
        let id = c.boot_with_topic(&[]).await;
        c.node(1).wipe();
        c.until("a new voter leads", || c.controller().is_some()).await;
        c.recover(id).await;
        assert_eq!(c.incarnation_on(1), incarnation);
    });
}

#[test]
fn a_sole_voter_leads_again_after_a_growth_that_was_given_up() {
    scenario(voters_only(), async |c| {
        let first = c.node(1);
        first.shape.borrow_mut().voters = vec![1];
        first.start();
        c.until("it leads", || c.controller().is_some()).await;
        first.kill();
        first.shape.replace(voters_only());
        [1, 2].into_iter().for_each(|node| c.node(node).start());
        c.until("it has a learner", || first.quorum().is_some_and(|it| !it.status().learners.is_empty())).await;
        c.members.iter().for_each(|member| member.kill());
        first.shape.borrow_mut().voters = vec![1];
        first.start();
        c.until("it leads again", || c.controller().is_some()).await;
    });
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    scenario(Shape::new(&[1, 2, 3], &[4]), async |c| {
        c.boot().await;
        let hung = c.controller().unwrap();
        let disk = c.node(hung).host.sim().unwrap();
        disk.device().is_hung.set(true);
        c.node(4).kill();
        c.until("another leads", || c.controller().is_some_and(|leader| leader != hung)).await;
        c.start_and_unfence(4).await;
        disk.device().is_hung.set(false);
        c.boot().await;
    });
}

#[test]
fn an_isolated_voter_that_returns_does_not_disturb_the_leader() {
    scenario(voters_only(), async |c| {
        c.boot().await;
        let leader = c.node(c.controller().unwrap()).quorum().unwrap();
        let term = leader.active_term();
        c.isolate(c.follower());
        c.sleep_ms(5000).await;
        c.heal();
        c.sleep_ms(2000).await;
        // This time it can still canvass the other follower.
        c.cut(c.follower(), c.controller().unwrap());
        c.sleep_ms(5000).await;
        c.heal();
        c.sleep_ms(2000).await;
        assert_eq!((leader.active_term(), c.health()), (term, Ok(())));
    });
}

#[test]
fn a_voter_restored_from_an_old_backup_replaces_its_old_self() {
    scenario(Shape::new(&[1, 2, 3], &[4]), async |c| {
        c.boot().await;
        let restored = c.node(c.follower());
        let backup = restored.host.with_drive(|drive| drive.clone());
        let id = c.boot_with_topic(&[]).await;
        c.until_healthy().await;
        restored.kill();
        restored.host.with_drive(|drive| *drive = backup);
        let directory = || c.node(c.controller()?).quorum()?.voter_of(restored.id).map(|voter| voter.directory);
        let old = directory().unwrap();
        restored.start();
        c.until("it votes as another", || directory().is_some_and(|new| new != old)).await;
        c.recover(id).await;
    });
}
