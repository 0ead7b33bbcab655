use super::fixture::*;
use crate::coordinator::memory::{Budget, Charge, Weight};
use crate::protocol::marker::Outcome;
use crate::types::ErrorCode::PolicyViolation;

const LIMIT: usize = 1 << 20;

fn limited() -> Fixture {
    let mut f = Fixture::new(&[]);
    f.budget = Budget::new(LIMIT);
    f.reload();
    f
}

/// Another coordinator of the same shard.
fn neighbour(f: &Fixture, weight: Weight) -> Charge {
    let mut charge = Charge::new(&f.budget);
    charge.replace(Weight::default(), weight);
    charge
}

#[test]
fn a_full_coordinator_takes_no_new_offsets_but_its_groups_go_on() {
    let mut f = limited();
    let other = neighbour(&f, Weight { stored: LIMIT, active: 0 });
    assert_eq!(f.commit("", -1, "t", 0), Some(PolicyViolation));
    assert_eq!(f.error(join(join_request("", None, "".into()), 3)), Some(PolicyViolation));
    drop(other);
    assert_eq!(f.commit("", -1, "t", 0), None);

    let _other = neighbour(&f, Weight { stored: LIMIT, active: 0 });
    f.reload();
    let id = f.found(None);
    assert_eq!((f.commit(&id, 1, "t", 0), f.commit(&id, 1, "t", 1)), (None, Some(PolicyViolation)));
    f.commit_within(1, 9);
    f.mark(1, Outcome::Commit);
    assert_eq!(f.offset(true), Ok(9));
}

#[test]
fn a_member_whose_metadata_does_not_fit_is_refused() {
    let mut f = limited();
    let id = f.found(None);
    assert_eq!(f.error(join(join_request("", None, vec![0; LIMIT].into()), 3)), Some(PolicyViolation));
    assert_eq!((f.error(heartbeat(&id, None, 1)), f.state()), (None, "Stable"));
}

#[test]
fn members_keep_their_partitions_until_there_is_memory_for_more() {
    let mut f = limited();
    let all = [0, 1, 2, 3, 4, 5];
    f.beat("a", 0, &[]).unwrap();
    let other = neighbour(&f, Weight::active(LIMIT));
    f.grow(1);
    f.beat("a", 2, &all).unwrap();
    assert_eq!((f.state(), f.beat("b", 0, &[]).err()), ("Assigning", Some(PolicyViolation)));
    drop(other);
    f.wait(5000);
    f.beat("a", 2, &all).unwrap();
    assert_eq!(f.state(), "Stable");
}
