//! The `uniform` assignor: the most even assignment there is, and among those one with the fewest moves.
//!
//! Partitions of a topic are interchangeable, so it first settles how many of each topic a member gets.
//! Members keep what they have, the rest goes to the least loaded, and `balance` corrects the outcome.

mod balance;
mod counts;
mod search;

use std::collections::BTreeMap;

use super::bits::Bits;
use super::numbering::{Numbering, Owners};
use counts::Counts;

pub fn owners(numbering: &Numbering) -> Owners {
    let mut owners = numbering.current_owners();
    let mut counts = Counts::new(numbering, &owners);
    place_unowned(&mut counts, numbering, &owners);
    balance::balance(&mut counts, numbering);
    hand_over(&counts, &mut owners);
    owners
}

/// Any placement would be correct; a good one leaves little to balance.
fn place_unowned(counts: &mut Counts, numbering: &Numbering, owners: &Owners) {
    let nobody = || Bits::new(numbering.members());
    let mut by_load: BTreeMap<usize, Bits> = BTreeMap::new();
    for member in 0..numbering.members() {
        by_load.entry(counts.load(member)).or_insert_with(nobody).set(member, true);
    }
    let mut fewest_takers_first: Vec<usize> = (0..owners.len()).collect();
    fewest_takers_first.sort_by_cached_key(|&topic| numbering.topics[topic].subscribers.count());

    for topic in fewest_takers_first {
        let subscribers = &numbering.topics[topic].subscribers;
        let mut least = 0;
        for _ in owners[topic].iter().filter(|owner| owner.is_none()) {
            let lightest =
                by_load.range_mut(least..).find_map(|(_, peers)| Some((peers.first_common(subscribers)?, peers)));
            let Some((member, peers)) = lightest else { break };
            least = counts.load(member);
            peers.set(member, false);
            if peers.is_empty() {
                by_load.remove(&least);
            }
            by_load.entry(least + 1).or_insert_with(nobody).set(member, true);
            counts.take(member, topic);
        }
    }
}

/// Turns counts into partitions. A member whose count shrank gives up its highest ones.
fn hand_over(counts: &Counts, owners: &mut Owners) {
    let mut by_topic = vec![Vec::new(); owners.len()];
    for (member, held) in counts.all() {
        by_topic[held.topic].push((member, held.count));
    }
    let mut due = vec![0; counts.members()];
    for (owners, counts) in owners.iter_mut().zip(by_topic) {
        counts.iter().for_each(|&(member, count)| due[member] = count);
        for owner in owners.iter_mut() {
            match *owner {
                Some(member) if due[member] > 0 => due[member] -= 1,
                _ => *owner = None,
            }
        }
        let takers = counts.iter().flat_map(|&(member, _)| std::iter::repeat_n(member, due[member]));
        for (owner, member) in owners.iter_mut().filter(|owner| owner.is_none()).zip(takers) {
            *owner = Some(member);
        }
    }
}
