use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;

use super::*;

fn id(number: u8) -> Id {
    Id(uuid::Uuid::from_u128(number.into()))
}

/// Groups whose subscriptions and assignments overlap, and name topics and partitions that are gone.
fn specs(members: usize, topics: u8, partitions: i32) -> impl Strategy<Value = Spec> {
    let topic = move || (0..=topics).prop_map(id);
    let claims = btree_set(-1..=partitions, 0..=partitions as usize).prop_map(Vec::from_iter);
    let member = ("[a-z]{6}", btree_set(topic(), 0..=topics as usize), btree_map(topic(), claims, 0..=topics as usize))
        .prop_map(|(sort_key, topics, current)| MemberSpec {
            sort_key,
            topics: topics.into(),
            current: current.into(),
        });
    (vec(member, 0..=members), vec(0..=partitions, topics as usize), any::<bool>()).prop_map(
        |(mut members, counts, equal)| {
            if let Some(first) = members.first().filter(|_| equal).cloned() {
                members.iter_mut().for_each(|member| member.topics = first.topics.clone());
            }
            Spec { members, partition_counts: (0..).map(id).zip(counts).collect() }
        },
    )
}

fn partitions(assignment: &Assignment) -> impl Iterator<Item = (Id, i32)> {
    assignment.iter().flat_map(|(&topic, partitions)| partitions.iter().map(move |&partition| (topic, partition)))
}

fn subscribers(spec: &Spec, topic: Id) -> Vec<usize> {
    (0..spec.members.len()).filter(|&member| spec.members[member].topics.contains(&topic)).collect()
}

fn subscribed_partitions(spec: &Spec) -> Vec<(Id, i32)> {
    let wanted = spec
        .partition_counts
        .iter()
        .filter(|(topic, _)| spec.members.iter().any(|member| member.topics.contains(topic)));
    wanted.flat_map(|(&topic, &count)| (0..count).map(move |partition| (topic, partition))).collect()
}

fn adopt(spec: &mut Spec, assignments: &[Assignment]) {
    spec.members
        .iter_mut()
        .zip(assignments)
        .for_each(|(member, assignment)| member.current = assignment.clone().into());
}

fn moves(spec: &Spec, assignments: &[Assignment]) -> usize {
    let lost = |(member, assignment): (&MemberSpec, &Assignment)| {
        let kept: BTreeSet<_> = partitions(assignment).collect();
        partitions(&member.current).filter(|partition| !kept.contains(partition)).count()
    };
    spec.members.iter().zip(assignments).map(lost).sum()
}

/// Every subscribed partition has exactly one owner, which subscribes to it.
fn assert_valid(spec: &Spec, assignments: &[Assignment]) {
    assert_eq!(assignments.len(), spec.members.len());
    for (member, assignment) in spec.members.iter().zip(assignments) {
        for (topic, partitions) in assignment {
            assert!(member.topics.contains(topic) && !partitions.is_empty() && partitions.is_sorted());
        }
    }
    let mut assigned: Vec<_> = assignments.iter().flat_map(partitions).collect();
    assigned.sort();
    assert_eq!(assigned, subscribed_partitions(spec));
}

/// No chain of hand-overs leads from a member to one that has two fewer.
fn assert_balanced(spec: &Spec, assignments: &[Assignment]) {
    let load = |member: usize| partitions(&assignments[member]).count();
    for start in 0..assignments.len() {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(member) = pending.pop() {
            assert!(load(member) + 1 >= load(start), "member {start} could pass a partition to {member}");
            pending.extend(
                assignments[member]
                    .keys()
                    .filter(|&&topic| seen.insert(topic))
                    .flat_map(|&topic| subscribers(spec, topic)),
            );
        }
    }
}

/// The least sum of squared loads, then the fewest moves, by trying every load that can be reached.
fn best_possible(spec: &Spec) -> (usize, usize) {
    let mut most_kept = BTreeMap::from([(vec![0; spec.members.len()], 0)]);
    for partition in subscribed_partitions(spec) {
        let mut next = BTreeMap::new();
        for member in subscribers(spec, partition.0) {
            let stays = partitions(&spec.members[member].current).any(|held| held == partition);
            for (loads, kept) in &most_kept {
                let mut loads: Vec<usize> = loads.clone();
                loads[member] += 1;
                let best = next.entry(loads).or_insert(0);
                *best = (kept + usize::from(stays)).max(*best);
            }
        }
        most_kept = next;
    }
    let held: usize = spec.members.iter().map(|member| partitions(&member.current).count()).sum();
    most_kept.iter().map(|(loads, kept)| (loads.iter().map(|load| load * load).sum(), held - kept)).min().unwrap()
}

proptest! {
    #[test]
    fn every_partition_goes_to_one_subscriber_whatever_the_order_of_members(mut spec in specs(80, 8, 30)) {
        for assignor in [Assignor::Uniform, Assignor::Range] {
            let mut assignments = assignor.assign(&spec);
            assert_valid(&spec, &assignments);
            spec.members.reverse();
            assignments.reverse();
            prop_assert_eq!(assignor.assign(&spec), assignments);
        }
    }

    #[test]
    fn uniform_is_balanced_and_then_moves_nothing(mut spec in specs(20, 12, 40)) {
        let assignments = Assignor::Uniform.assign(&spec);
        assert_balanced(&spec, &assignments);
        adopt(&mut spec, &assignments);
        prop_assert_eq!(Assignor::Uniform.assign(&spec), assignments);
    }

    #[test]
    fn uniform_moves_as_few_partitions_as_balance_needs(mut spec in specs(5, 4, 5)) {
        let mut claimed = BTreeSet::new();
        for member in &mut spec.members {
            for (&topic, partitions) in Arc::make_mut(&mut member.current) {
                partitions.retain(|&partition| claimed.insert((topic, partition)));
            }
        }
        let assignments = Assignor::Uniform.assign(&spec);
        let squares = assignments.iter().map(|assignment| partitions(assignment).count().pow(2)).sum();
        prop_assert_eq!((squares, moves(&spec, &assignments)), best_possible(&spec));
    }

    #[test]
    fn range_gives_even_runs_in_the_order_of_sort_keys(spec in specs(10, 5, 25)) {
        let assignments = Assignor::Range.assign(&spec);
        for &topic in spec.partition_counts.keys() {
            let mut members = subscribers(&spec, topic);
            members.sort_by_key(|&member| &spec.members[member].sort_key);
            let runs: Vec<_> = members.iter().map(|&member| assignments[member].get(&topic).cloned().unwrap_or_default()).collect();
            // These leave one way to split a topic, so topics that are alike are co-partitioned.
            prop_assert!(runs.concat().is_sorted());
            prop_assert!(runs.is_sorted_by(|a, b| a.len() >= b.len() && runs[0].len() <= b.len() + 1));
        }
    }
}

#[test]
fn large_groups_are_balanced_and_a_newcomer_takes_only_its_share() {
    for (name, spec) in bench_specs(100, 1000) {
        let assignments = Assignor::Uniform.assign(&spec);
        assert_valid(&spec, &assignments);
        assert_balanced(&spec, &assignments);
        if name.ends_with("one joins") && !name.starts_with("differing") {
            assert_eq!(moves(&spec, &assignments), 10, "{name}");
        }
    }
}

#[test]
fn assignors_go_by_kafkas_names() {
    assert_eq!(
        ["uniform", "range", "sticky"].map(Assignor::named),
        [Some(Assignor::Uniform), Some(Assignor::Range), None]
    );
}
