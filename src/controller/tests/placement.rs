use std::collections::BTreeSet;

use super::fixture::*;

/// The most that one broker has, less the least.
fn spread(brokers: impl IntoIterator<Item = i32>, count: impl Fn(i32) -> usize) -> usize {
    let counts: Vec<_> = brokers.into_iter().map(count).collect();
    counts.iter().max().map_or(0, |most| most - counts.iter().min().unwrap())
}

/// The spread of leaders and of replicas, and the worst spread of one broker's successors.
fn spreads(layout: &[Vec<i32>], brokers: usize) -> [usize; 3] {
    let all = || 1..=brokers as i32;
    let starting = |first: &[i32]| layout.iter().filter(|replicas| replicas.starts_with(first)).count();
    let successors = |dead| spread(all().filter(|&node| node != dead), |node| starting(&[dead, node]));
    [
        spread(all(), |node| starting(&[node])),
        spread(all(), |node| layout.iter().filter(|replicas| replicas.contains(&node)).count()),
        all().map(successors).max().unwrap(),
    ]
}

fn whole_layout(c: &Cluster) -> Vec<Vec<i32>> {
    c.image.topics().flat_map(|topic| c.layout(&topic.name)).collect()
}

#[track_caller]
fn assert_within(found: [usize; 3], most: [usize; 3], case: impl std::fmt::Debug) {
    assert!(found.iter().zip(most).all(|(found, most)| *found <= most), "{case:?}: spreads of {found:?}");
}

#[test]
fn a_topic_is_balanced_whatever_the_cluster_already_holds() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let brokers = random.usize(1..=9);
        let mut c = Cluster::of(brokers);
        for _ in 0..random.usize(..10) {
            let replicas = random.choose_multiple(1..=brokers as i32, 2);
            c.partition_on(&replicas, &[]);
        }
        for name in ["a", "b", "c"] {
            c.create(new_topic(name, random.i32(1..80), random.i16(1..=brokers.min(5) as i16))).unwrap();
            assert_within(spreads(&c.layout(name), brokers), [1, 1, 2], (seed, c.layout(name)));
        }
    }
}

#[test]
fn a_topic_stays_balanced_as_it_grows() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (brokers, mut total) = (random.usize(3..=9), random.i32(1..20));
        let mut c = Cluster::of(brokers);
        c.create(new_topic("t", total, random.i16(1..=3))).unwrap();
        for _ in 0..5 {
            total += random.i32(1..10);
            c.grow("t", total).unwrap();
            assert_within(spreads(&c.layout("t"), brokers), [1, 2, 3], (seed, c.layout("t")));
        }
    }
}

#[test]
fn many_small_topics_balance_the_cluster() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (brokers, factor, largest) = (random.usize(3..=9), random.i16(1..=3), random.i32(1..=3));
        let mut c = Cluster::of(brokers);
        for topic in 0..random.usize(1..200) {
            c.create(new_topic(&format!("t{topic}"), random.i32(1..=largest), factor)).unwrap();
        }
        assert_within(spreads(&whole_layout(&c), brokers), [1, 3, 3], (seed, brokers, factor, largest));
    }
}

#[test]
fn small_topics_that_all_grow_keep_the_cluster_balanced() {
    let mut c = Cluster::of(3);
    let names = ["a", "b", "c", "d", "e", "f"];
    names.iter().for_each(|name| assert!(c.create(new_topic(name, 1, 2)).is_ok()));
    names.iter().for_each(|name| assert!(c.grow(name, 2).is_ok()));
    assert_within(spreads(&whole_layout(&c), 3), [0, 0, 2], whole_layout(&c));
}

#[test]
fn added_partitions_go_to_a_new_broker_first() {
    let mut c = Cluster::of(3);
    c.create(new_topic("t", 9, 2)).unwrap();
    c.start(4);
    c.grow("t", 12).unwrap();
    assert!(c.layout("t")[9..].iter().all(|replicas| replicas[0] == 4));
}

#[test]
fn replicas_cover_as_many_racks_as_they_can() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let racks: Vec<_> = (0..random.usize(2..=9)).map(|_| random.choice(["a", "b", "c", "d"])).collect();
        let (mut c, factor) = (Cluster::in_racks(&racks), random.usize(1..=racks.len().min(4)));
        c.create(new_topic("t", random.i32(1..60), factor as i16)).unwrap();
        let possible = factor.min(BTreeSet::from_iter(&racks).len());
        for replicas in c.layout("t") {
            let covered: BTreeSet<_> = replicas.iter().map(|&node| racks[node as usize - 1]).collect();
            assert_eq!(covered.len(), possible, "seed {seed}");
        }
        assert!(spreads(&c.layout("t"), racks.len())[0] <= 1, "seed {seed}");
    }
}

#[test]
fn racks_of_one_size_cost_little_balance() {
    for (brokers, factor) in [(6, 2), (6, 3), (9, 2), (9, 3), (12, 3)] {
        let racks: Vec<_> = (0..brokers).map(|node| Some(["a", "b", "c"][node * 3 / brokers])).collect();
        for count in 1..100 {
            let mut c = Cluster::in_racks(&racks);
            c.create(new_topic("t", count, factor)).unwrap();
            let [leaders, replicas, _] = spreads(&c.layout("t"), brokers);
            assert_within([leaders, replicas, 0], [1, 2, 0], (brokers, factor, count));
        }
    }
}

#[test]
fn fenced_brokers_count_towards_the_factor_but_come_last_and_never_lead() {
    let mut c = Cluster::of(3);
    c.fence(1);
    c.create(new_topic("narrow", 6, 2)).unwrap();
    assert_eq!(c.image.partitions_on(NodeId(1)).count(), 0);
    let topic = c.create(new_topic("wide", 6, 3)).unwrap();
    for (_, partition) in c.image.topic(topic).unwrap().partitions_with_ids() {
        assert_eq!((partition.replicas[2], &partition.isr[..]), (NodeId(1), &partition.replicas[..2]));
    }
    assert_eq!(c.create(new_topic("wider", 1, 4)), Err(ErrorCode::InvalidReplicationFactor));
    c.fence(2);
    c.retire(3);
    assert_eq!(c.create(new_topic("unled", 1, 1)), Err(ErrorCode::InvalidReplicationFactor));
}
