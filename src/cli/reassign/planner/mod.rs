//! Decides where replicas and preferred leaders go. It asks no broker anything, and one input gives one plan.
//!
//! In order of priority: each partition spans as many racks as it can, brokers hold as even a number of replicas as that
//! allows, and the fewest replicas are copied. On those replicas, preferred leaders are then evened out with the
//! fewest changes.

mod level;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::level::{Choice, level};
use crate::client::layout::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Only what is on other brokers than the given ones may move.
    Displaced,
    Everything,
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooFewBrokers {
    /// Its place in the input.
    pub partition: usize,
}

/// Gives each partition's new replicas, all among `brokers`. A broker without a rack counts as a rack of its own.
/// One that is `cordoned` may keep its replicas, but gains none.
pub fn plan(
    brokers: &BTreeMap<Node, Option<String>>,
    cordoned: &BTreeSet<Node>,
    partitions: &[Vec<Node>],
    scope: Scope,
) -> Result<Vec<Vec<Node>>, TooFewBrokers> {
    let room =
        |replicas: &[Node]| brokers.keys().filter(|node| !cordoned.contains(node) || replicas.contains(node)).count();
    if let Some(partition) = partitions.iter().position(|replicas| replicas.len() > room(replicas)) {
        return Err(TooFewBrokers { partition });
    }
    let (nodes, racks) = (Vec::from_iter(brokers.keys().copied()), Racks::new(brokers));
    let slots: Vec<Slots> =
        partitions.iter().map(|p| p.iter().map(|n| nodes.binary_search(n).ok()).collect()).collect();
    let may_hold = |origin: &[usize], broker: usize| !cordoned.contains(&nodes[broker]) || origin.contains(&broker);
    let replicas = place_replicas(&slots, &racks, scope, may_hold);
    let leaders = place_leaders(&slots, &replicas, nodes.len(), scope);
    let ordered = slots.iter().zip(replicas).zip(leaders).map(|((slots, replicas), leader)| {
        let mut newcomers = replicas.held.iter().copied().filter(|broker| !replicas.origin.contains(broker));
        let kept = slots.iter().map(|slot| slot.filter(|broker| replicas.held.contains(broker)));
        let followers = kept.filter_map(|slot| slot.or_else(|| newcomers.next())).filter(|b| !leader.held.contains(b));
        leader.held.iter().copied().chain(followers).map(|broker| nodes[broker]).collect()
    });
    Ok(ordered.collect())
}

/// A partition's replicas as places in the list of brokers, with `None` for one that must leave.
type Slots = Vec<Option<usize>>;

/// Each broker's rack, as the place of that rack's first broker.
struct Racks(Vec<usize>);

impl Racks {
    fn new(brokers: &BTreeMap<Node, Option<String>>) -> Self {
        let first_in = |rack: &Option<String>| brokers.values().position(|other| rack.is_some() && other == rack);
        Self(brokers.values().enumerate().map(|(place, rack)| first_in(rack).unwrap_or(place)).collect())
    }

    /// How many of `held` are in the rack of `broker`.
    fn beside(&self, held: &[usize], broker: usize) -> usize {
        held.iter().filter(|&&other| self.0[other] == self.0[broker]).count()
    }

    fn keeps_spread(&self, held: &[usize], from: usize, to: usize) -> bool {
        self.0[from] == self.0[to] || self.beside(held, to) == 0 || self.beside(held, from) > 1
    }
}

fn place_replicas(
    slots: &[Slots],
    racks: &Racks,
    scope: Scope,
    may_hold: impl Fn(&[usize], usize) -> bool,
) -> Vec<Choice> {
    let mut choices: Vec<_> =
        slots.iter().map(|slots| Choice::new(slots.iter().flatten().copied().collect())).collect();
    let mut loads = vec![0_usize; racks.0.len()];
    choices.iter().flat_map(|choice| &choice.held).for_each(|&broker| loads[broker] += 1);
    for (Choice { held, origin }, slots) in choices.iter_mut().zip(slots) {
        // Fills the empty slots, and then trades replicas that share a rack for ones in racks that have none.
        loop {
            let is_full = held.len() == slots.len();
            let doubled =
                (0..held.len()).filter(|&at| racks.beside(held, held[at]) > 1).max_by_key(|&at| loads[held[at]]);
            if is_full && (scope == Scope::Displaced || doubled.is_none()) {
                break;
            }
            let free = (0..loads.len()).filter(|&broker| !held.contains(&broker) && may_hold(origin, broker));
            let best = free.min_by_key(|&broker| (racks.beside(held, broker), loads[broker]));
            let Some(best) = best.filter(|&best| !is_full || racks.beside(held, best) == 0) else { break };
            if let Some(at) = doubled.filter(|_| is_full) {
                loads[held.remove(at)] -= 1;
            }
            held.push(best);
            loads[best] += 1;
        }
    }
    level(&mut choices, loads.len(), |_, choice, from, to| {
        (scope == Scope::Everything || !choice.origin.contains(&from))
            && may_hold(&choice.origin, to)
            && racks.keeps_spread(&choice.held, from, to)
    });
    choices
}

fn place_leaders(slots: &[Slots], replicas: &[Choice], brokers: usize, scope: Scope) -> Vec<Choice> {
    let leader = |(slots, replicas): (&Slots, &Choice)| {
        let origin = slots.first().copied().flatten().filter(|first| replicas.held.contains(first));
        Choice { origin: Vec::from_iter(origin), held: Vec::from_iter(origin.or(replicas.held.first().copied())) }
    };
    let mut leaders: Vec<_> = slots.iter().zip(replicas).map(leader).collect();
    level(&mut leaders, brokers, |partition, choice, _, to| {
        (scope == Scope::Everything || choice.origin.is_empty()) && replicas[partition].held.contains(&to)
    });
    leaders
}
