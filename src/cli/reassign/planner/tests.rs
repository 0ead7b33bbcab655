use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;

type Brokers = BTreeMap<Node, Option<String>>;

/// Nodes from 0, with a letter for each one's rack and a dash for none.
fn brokers(racks: &str) -> Brokers {
    (0..).zip(racks.chars().map(|rack| (rack != '-').then(|| rack.to_string()))).collect()
}

fn loads(brokers: &Brokers, partitions: &[Vec<Node>]) -> Vec<usize> {
    brokers.keys().map(|node| partitions.iter().filter(|replicas| replicas.contains(node)).count()).collect()
}

fn leaders(partitions: &[Vec<Node>]) -> Vec<Vec<Node>> {
    partitions.iter().map(|replicas| vec![replicas[0]]).collect()
}

fn copies(before: &[Vec<Node>], after: &[Vec<Node>]) -> usize {
    before.iter().zip(after).map(|(old, new)| new.iter().filter(|node| !old.contains(node)).count()).sum()
}

fn spread(brokers: &Brokers, replicas: &[Node]) -> usize {
    replicas.iter().map(|node| brokers[node].as_ref().ok_or(node)).collect::<BTreeSet<_>>().len()
}

/// Less is better: unevenness first, and then copies.
fn score(brokers: &Brokers, before: &[Vec<Node>], after: &[Vec<Node>]) -> (usize, usize) {
    (loads(brokers, after).iter().map(|load| load * load).sum(), copies(before, after))
}

/// The best score of all ways to take one of each partition's options.
fn best_score(brokers: &Brokers, before: &[Vec<Node>], options: &[Vec<Vec<Node>>]) -> (usize, usize) {
    let plans = options.iter().fold(vec![Vec::new()], |plans: Vec<Vec<Vec<Node>>>, options| {
        plans.iter().flat_map(|plan| options.iter().map(|o| plan.iter().chain([o]).cloned().collect())).collect()
    });
    plans.iter().map(|plan| score(brokers, before, plan)).min().unwrap()
}

/// Every set of replicas that a partition may get.
fn allowed(brokers: &Brokers, old: &[Node], scope: Scope) -> Vec<Vec<Node>> {
    let subset = |mask: u32| brokers.keys().copied().filter(|node| mask >> node & 1 == 1).collect();
    let mut sets: Vec<Vec<_>> = (0..1 << brokers.len()).map(subset).collect();
    let stays = |node: &&Node| scope == Scope::Displaced && brokers.contains_key(node);
    sets.retain(|set| set.len() == old.len() && old.iter().filter(stays).all(|node| set.contains(node)));
    let widest = sets.iter().map(|set| spread(brokers, set)).max();
    sets.retain(|set| Some(spread(brokers, set)) == widest);
    sets
}

/// Some replicas are on nodes beyond the brokers, and so must leave.
fn cases(most_brokers: usize, most_partitions: usize) -> impl Strategy<Value = (Brokers, Vec<Vec<Node>>, Scope)> {
    vec(select(vec!['a', 'a', 'b', 'c', '-']), 1..=most_brokers).prop_flat_map(move |racks| {
        let (count, scopes) = (racks.len(), vec![Scope::Displaced, Scope::Everything]);
        let replicas = subsequence(Vec::from_iter(0..count as Node + 2), 1..=count.min(4)).prop_shuffle();
        (Just(brokers(&String::from_iter(racks))), vec(replicas, 0..=most_partitions), select(scopes))
    })
}

proptest! {
    #[test]
    fn no_other_plan_is_more_even_or_as_even_for_less((brokers, before, scope) in cases(5, 4)) {
        let after = plan(&brokers, &BTreeSet::new(), &before, scope).unwrap();
        let options: Vec<_> = before.iter().map(|old| allowed(&brokers, old, scope)).collect();
        prop_assert_eq!(score(&brokers, &before, &after), best_score(&brokers, &before, &options));

        let may_lead = |(old, new): (&Vec<Node>, &Vec<Node>)| {
            let is_fixed = scope == Scope::Displaced && new.contains(&old[0]);
            new.iter().filter(|&&node| !is_fixed || node == old[0]).map(|&node| vec![node]).collect()
        };
        let (options, before): (Vec<_>, _) = (before.iter().zip(&after).map(may_lead).collect(), leaders(&before));
        prop_assert_eq!(score(&brokers, &before, &leaders(&after)), best_score(&brokers, &before, &options));
    }

    #[test]
    fn a_plan_keeps_the_rules_and_leaves_nothing_to_plan((brokers, before, scope) in cases(8, 60)) {
        let after = plan(&brokers, &BTreeSet::new(), &before, scope).unwrap();
        for (old, new) in before.iter().zip(&after) {
            let mut sorted = new.clone();
            sorted.sort_unstable();
            prop_assert!(allowed(&brokers, old, scope).contains(&sorted), "{old:?} became {new:?}");
        }
        prop_assert_eq!(plan(&brokers, &BTreeSet::new(), &after, scope).unwrap(), after);
    }
}

#[test]
fn a_new_broker_gets_its_share_of_each_topic_and_nothing_else_is_copied() {
    let before: Vec<_> = (0..1200).map(|p| vec![p % 3, (p + 1) % 3, (p + 2) % 3]).collect();
    let four = brokers("----");
    let after = plan(&four, &BTreeSet::new(), &before, Scope::Everything).unwrap();
    assert_eq!((loads(&four, &after), copies(&before, &after)), (vec![900; 4], 900));
    assert_eq!(loads(&four, &leaders(&after)), [300; 4]);
    for topic in after.chunks(300) {
        assert!((180..270).contains(&loads(&four, topic)[3]));
    }
}

#[test]
fn racks_outrank_evenness() {
    let (before, brokers) = (vec![vec![0, 1]; 6], brokers("aaab"));
    assert_eq!(loads(&brokers, &plan(&brokers, &BTreeSet::new(), &before, Scope::Everything).unwrap()), [2, 2, 2, 6]);
}

#[test]
fn a_drain_touches_only_what_was_on_the_drained_broker() {
    let before = [vec![0, 1], vec![0, 1], vec![1, 9]];
    assert_eq!(
        plan(&brokers("---"), &BTreeSet::new(), &before, Scope::Displaced).unwrap(),
        [vec![0, 1], vec![0, 1], vec![1, 2]]
    );
}

#[test]
fn the_replication_factor_is_never_lowered() {
    let planned = plan(&brokers("--"), &BTreeSet::new(), &[vec![0], vec![0, 1, 2]], Scope::Displaced);
    assert_eq!(planned, Err(TooFewBrokers { partition: 1 }));
}

#[test]
fn a_cordoned_broker_keeps_its_replicas_and_gains_none() {
    let (before, cordoned) = (vec![vec![0, 1], vec![0, 1], vec![0, 2], vec![1, 3]], BTreeSet::from([2]));
    let mut staying = brokers("----");
    for scope in [Scope::Everything, Scope::Displaced] {
        let after = plan(&staying, &cordoned, &before, scope).unwrap();
        assert_eq!(Vec::from_iter(after.iter().map(|replicas| replicas.contains(&2))), [false, false, true, false]);
        staying.remove(&0);
    }
    staying.remove(&3);
    assert_eq!(plan(&staying, &cordoned, &before, Scope::Displaced), Err(TooFewBrokers { partition: 0 }));
}
