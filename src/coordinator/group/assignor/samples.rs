//! Large groups of several shapes, for measuring the assignors.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Assignor, MemberSpec, Spec};
use crate::types::Id;

/// Named groups of `members` members that share `partitions` partitions.
pub fn bench_specs(members: usize, partitions: usize) -> Vec<(&'static str, Spec)> {
    let many = (partitions / 10).max(1);
    let one_topic = fresh(members, 1, partitions, None);
    let many_topics = fresh(members, many, partitions, None);
    let few_each = fresh(members, many, partitions, Some(5));
    let half_each = fresh(members, many, partitions, Some(many.div_ceil(2)));
    let all_but_one = members.saturating_sub(1);
    vec![
        ("one topic, one joins", settled(&one_topic, all_but_one)),
        ("one topic, from scratch", one_topic),
        ("many topics, one joins", settled(&many_topics, all_but_one)),
        ("many topics, all but one join", settled(&many_topics, members.min(1))),
        ("many topics, from scratch", many_topics),
        ("differing, a few topics each, one joins", settled(&few_each, all_but_one)),
        ("differing, a few topics each, half join", settled(&few_each, members / 2)),
        ("differing, a few topics each, from scratch", few_each),
        ("differing, half the topics each, one joins", settled(&half_each, all_but_one)),
        ("differing, half the topics each, from scratch", half_each),
    ]
}

/// Each member subscribes to `picks` topics of its own choice, or else to all.
fn fresh(members: usize, topics: usize, partitions: usize, picks: Option<usize>) -> Spec {
    let mut random = fastrand::Rng::with_seed(848);
    let ids: Vec<Id> = (0..topics).map(|_| Id(uuid::Uuid::from_u128(random.u128(..)))).collect();
    let all: Arc<BTreeSet<Id>> = Arc::new(ids.iter().copied().collect());
    let member = |_| MemberSpec {
        sort_key: format!("{:032x}", random.u128(..)),
        topics: match picks {
            Some(picks) => Arc::new(random.choose_multiple(ids.iter().copied(), picks).into_iter().collect()),
            None => all.clone(),
        },
        current: Arc::default(),
    };
    let counts = (0..topics).map(|topic| ((partitions + topic) / topics) as i32);
    Spec { members: (0..members).map(member).collect(), partition_counts: ids.iter().copied().zip(counts).collect() }
}

/// The same group, with the partitions shared among its first `earlier` members.
fn settled(spec: &Spec, earlier: usize) -> Spec {
    let before = Spec { members: spec.members[..earlier].to_vec(), partition_counts: spec.partition_counts.clone() };
    let mut after = spec.clone();
    for (member, assignment) in after.members.iter_mut().zip(Assignor::Uniform.assign(&before)) {
        member.current = Arc::new(assignment);
    }
    after
}
