//! The checkers of groups pass a sound coordinator, and each of them catches one with a planted fault.

use std::rc::Rc;

use crate::sim::cluster::Cluster;
use crate::sim::cluster::client::Client;
use crate::sim::cluster::run::{Failure, run};
use crate::sim::cluster::shape::Shape;
use crate::sim::cluster::workload::Protocol::{self, Classic, Consumer};
use crate::sim::cluster::workload::{GROUP_SETTINGS, Load, PLAIN};
use crate::types::planted::{Fault, plant};

/// Of one node with nothing but a group, whose members come and go.
fn failures(protocols: &'static [Protocol]) -> impl Iterator<Item = Box<Failure>> {
    let shape = Shape { min_isr: 1, settings: GROUP_SETTINGS.into(), ..Shape::new(&[1], &[1]) };
    let script = async move |c: &Rc<Cluster>| {
        c.boot().await;
        Client::new(c).create_topic(PLAIN, 4, &[1], &[]).await.unwrap();
        let load = Load::new(c);
        load.start_group(protocols);
        c.sleep_ms(15_000).await;
        load.finish().await;
    };
    (0..6).filter_map(move |seed| run(seed, shape.clone(), script).err())
}

fn assert_caught(fault: Fault, protocols: &'static [Protocol], complaint: &str) {
    plant(fault);
    let mut complaints = failures(protocols).inspect(|failure| println!("{failure:?}"));
    assert!(complaints.any(|failure| failure.what.starts_with(complaint)), "no seed has noticed {fault:?}");
}

#[test]
fn members_that_come_and_go_never_share_a_partition_and_settle() {
    for protocols in [&[Classic][..], &[Consumer], &[Classic, Consumer]] {
        if let Some(failure) = failures(protocols).next() {
            panic!("{}{failure:?}", failure.log);
        }
    }
}

#[test]
fn the_checkers_catch_a_partition_that_is_given_before_it_is_revoked() {
    assert_caught(Fault::RevocationNotAwaited, &[Consumer], "two owners: ");
}

#[test]
fn the_checkers_catch_a_commit_of_a_fenced_member() {
    assert_caught(Fault::AnyoneCommits, &[Classic], "fenced: ");
    assert_caught(Fault::AnyoneCommits, &[Consumer], "fenced: ");
}

#[test]
fn the_checkers_catch_a_dead_member_that_keeps_its_partitions() {
    assert_caught(Fault::MembersNeverExpire, &[Consumer], "stuck: unsettled: ");
}
