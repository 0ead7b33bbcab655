//! The `uniform` assignor: the most even assignment there is, and among those one with the fewest moves.
//!
//! Partitions of a topic are interchangeable, so it first settles how many of each topic a member gets.
//! Members keep what they have, the rest goes to the least loaded, and `balance` corrects the outcome.

mod balance;
mod search;
mod shares;

use std::collections::BTreeMap;

use super::bits::Bits;
use super::roster::{Owners, Roster};
use shares::Shares;

pub fn owners(roster: &Roster) -> Owners {
    let mut owners = roster.current_owners();
    let mut shares = Shares::new(roster, &owners);
    place_unowned(&mut shares, roster, &owners);
    balance::balance(&mut shares, roster);
    hand_over(&shares, &mut owners);
    owners
}

/// Any placement would be correct; a good one leaves little to balance.
fn place_unowned(shares: &mut Shares, roster: &Roster, owners: &Owners) {
    let nobody = || Bits::new(roster.members());
    let mut by_load: BTreeMap<usize, Bits> = BTreeMap::new();
    for member in 0..roster.members() {
        by_load.entry(shares.load(member)).or_insert_with(nobody).set(member, true);
    }
    let mut fewest_takers_first: Vec<usize> = (0..owners.len()).collect();
    fewest_takers_first.sort_by_cached_key(|&topic| roster.topics[topic].subscribers.count());

    for topic in fewest_takers_first {
        let subscribers = &roster.topics[topic].subscribers;
        let mut least = 0;
        for _ in owners[topic].iter().filter(|owner| owner.is_none()) {
            let lightest =
                by_load.range_mut(least..).find_map(|(_, peers)| Some((peers.first_common(subscribers)?, peers)));
            let Some((member, peers)) = lightest else { break };
            least = shares.load(member);
            peers.set(member, false);
            if peers.is_empty() {
                by_load.remove(&least);
            }
            by_load.entry(least + 1).or_insert_with(nobody).set(member, true);
            shares.take(member, topic);
        }
    }
}

/// Turns counts into partitions. A member whose share shrank gives up its highest ones.
fn hand_over(shares: &Shares, owners: &mut Owners) {
    let mut by_topic = vec![Vec::new(); owners.len()];
    for (member, share) in shares.all() {
        by_topic[share.topic].push((member, share.count));
    }
    let mut due = vec![0; shares.members()];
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
