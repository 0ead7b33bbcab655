//! Spreads a topic over racks, and balances its leaders, its replicas and who takes over from whom.
//!
//! All leaders are chosen first, and then the followers. Choosing those greedily could end with a broker that is
//! short of replicas but leads the only partitions left, so the planner keeps each to a [`FairLoad`].

use std::collections::BTreeMap;

use crate::metadata::{Image, Topic};
use crate::types::NodeId;

/// Ordered by the topic first. A topic's partitions carry like loads, while different topics' need not.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Count {
    topic: usize,
    others: usize,
}

impl Count {
    /// For what the image has counted already.
    fn claim_for_topic(&mut self) {
        self.topic += 1;
        // It has not, where a replica before this one is on a broker that has been unregistered.
        self.others = self.others.saturating_sub(1);
    }
}

struct Candidate {
    node: NodeId,
    /// Not while it is cordoned.
    is_active: bool,
    is_cordoned: bool,
    /// Brokers without a rack count as one rack.
    rack: usize,
    leads: Count,
    replicas: Count,
    /// By candidate: how often it comes second to this one. Filled when first needed.
    successors: Vec<Count>,
    /// Planned partitions that it leads and that have no followers yet.
    leads_ahead: usize,
}

/// Each active broker's due of the topic's replicas: `least`, and one more for `spare` of them.
struct FairLoad {
    least: usize,
    spare: usize,
    partitions_left: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// It reaches its fair load only by joining every partition that is left.
    Urgent,
    Open,
    Full,
}

impl FairLoad {
    fn need_of(&self, broker: &Candidate) -> Need {
        match self.least.checked_sub(broker.replicas.topic) {
            Some(0) if self.spare > 0 => Need::Open,
            Some(0) | None => Need::Full,
            Some(short) if short + broker.leads_ahead >= self.partitions_left => Need::Urgent,
            Some(_) => Need::Open,
        }
    }
}

/// Brokers are named by their place in `brokers`.
pub struct Planner<'a> {
    image: &'a Image,
    brokers: Vec<Candidate>,
    last_leader: Option<usize>,
}

impl<'a> Planner<'a> {
    pub fn new(image: &'a Image, topic: Option<&Topic>) -> Self {
        let mut racks = BTreeMap::new();
        let brokers = image.brokers.values().enumerate().map(|(at, broker)| {
            let (held, is_cordoned) = (image.replicas_on(broker.id), image.is_cordoned(broker.id));
            Candidate {
                node: broker.id,
                is_active: image.is_active(broker.id) && !is_cordoned,
                is_cordoned,
                rack: *racks.entry(&broker.rack).or_insert(at),
                leads: Count { topic: 0, others: held.map_or(0, |held| held.preferred) },
                replicas: Count { topic: 0, others: held.map_or(0, |held| held.replicas.len()) },
                successors: Vec::new(),
                leads_ahead: 0,
            }
        });
        let mut planner = Self { image, brokers: brokers.collect(), last_leader: None };
        for partition in topic.into_iter().flat_map(|topic| &topic.partitions) {
            let set = planner.places_of(&partition.replicas);
            if set.is_empty() {
                continue;
            }
            set.iter().for_each(|&at| planner.brokers[at].replicas.claim_for_topic());
            planner.brokers[set[0]].leads.claim_for_topic();
            if let [leader, second, ..] = set[..] {
                planner.successors(leader)[second].claim_for_topic();
            }
            planner.last_leader = Some(set[0]);
        }
        planner
    }

    /// Needs an active broker, and `factor` brokers that are not cordoned.
    pub fn plan(mut self, count: usize, factor: usize) -> Vec<Vec<NodeId>> {
        let leaders: Vec<_> = (0..count).map(|_| self.take_leader()).collect();
        let held: Vec<_> = self.active().map(|at| self.brokers[at].replicas.topic).collect();
        let total = held.iter().sum::<usize>() + count * (factor - 1);
        let least = total / held.len();
        let excess: usize = held.iter().map(|held| held.saturating_sub(least)).sum();
        let mut fair = FairLoad { least, spare: (total % held.len()).saturating_sub(excess), partitions_left: count };
        let follow = |leader: usize| {
            let mut set = vec![leader];
            while set.len() < factor {
                set.push(self.take_follower(&set, &mut fair));
            }
            self.choose_successor(&mut set);
            self.brokers[leader].leads_ahead -= 1;
            fair.partitions_left -= 1;
            set
        };
        let mut sets: Vec<_> = leaders.into_iter().map(follow).collect();
        sets.iter_mut().rev().for_each(|set| self.even_out(set));
        sets.iter().map(|set| self.nodes_at(set)).collect()
    }

    /// With a factor near the number of brokers, the last partitions can leave no choice but a broker that is full.
    fn even_out(&mut self, set: &mut [usize]) {
        for rank in 2..set.len() {
            let full = &self.brokers[set[rank]];
            let has_room =
                |other: &Candidate| other.rack == full.rack && other.replicas.topic + 1 < full.replicas.topic;
            let found = self.active().find(|&at| has_room(&self.brokers[at]) && !set.contains(&at));
            if let Some(other) = found {
                self.brokers[std::mem::replace(&mut set[rank], other)].replicas.topic -= 1;
                self.brokers[other].replicas.topic += 1;
            }
        }
    }

    fn take_leader(&mut self) -> usize {
        // Going round from the last leader keeps topics that grow alike from all choosing alike.
        let count = self.brokers.len();
        let distance = |at: usize| self.last_leader.map(|last| (at + count - last - 1) % count);
        let leader = self.active().min_by_key(|&at| (self.brokers[at].leads, distance(at), self.brokers[at].replicas));
        let leader = leader.expect("the caller found an active broker");
        let broker = &mut self.brokers[leader];
        broker.leads.topic += 1;
        broker.replicas.topic += 1;
        broker.leads_ahead += 1;
        self.last_leader = Some(leader);
        leader
    }

    fn take_follower(&mut self, set: &[usize], fair: &mut FairLoad) -> usize {
        let (leader, is_second, count) = (set[0], set.len() == 1, self.brokers.len());
        self.successors(leader);
        let cost = |at: usize| {
            let broker = &self.brokers[at];
            let taking_over = is_second.then(|| self.brokers[leader].successors[at]);
            let distance = (at + count - leader) % count;
            (!broker.is_active, self.rack_mates(at, set), fair.need_of(broker), taking_over, broker.replicas, distance)
        };
        let follower =
            (0..count).filter(|at| !set.contains(at) && !self.brokers[*at].is_cordoned).min_by_key(|&at| cost(at));
        let follower = follower.expect("the caller found enough brokers");
        let broker = &mut self.brokers[follower];
        broker.replicas.topic += 1;
        if broker.is_active && broker.replicas.topic > fair.least {
            fair.spare = fair.spare.saturating_sub(1);
        }
        follower
    }

    /// The fair loads may have forced the first follower, so another may be the better one to take over.
    fn choose_successor(&mut self, set: &mut [usize]) {
        let [leader, followers @ ..] = set else { return };
        let cost = |at: usize| (!self.brokers[at].is_active, self.brokers[*leader].successors[at].topic);
        let Some(best) = (0..followers.len()).min_by_key(|&rank| cost(followers[rank])) else { return };
        followers.swap(0, best);
        self.brokers[*leader].successors[followers[0]].topic += 1;
    }

    /// Adds active brokers to one of the topic's partitions, up to `factor` replicas. A newcomer goes as far to the
    /// front as its share of the topic's `partitions` allows, or the first broker would stay the leader of all.
    pub fn widen(&mut self, replicas: &[NodeId], factor: usize, partitions: usize) -> Vec<NodeId> {
        let mut set = self.places_of(replicas);
        let fair = partitions / self.active().count().max(1);
        while set.len() < factor {
            let outside = self.active().filter(|at| !set.contains(at));
            let Some(new) = outside.min_by_key(|&at| (self.rack_mates(at, &set), self.brokers[at].replicas)) else {
                break;
            };
            self.brokers[new].replicas.topic += 1;
            self.count_order(&set, |count| *count -= 1);
            let leads = |at: usize| self.brokers[at].leads.topic;
            let rank = match set[..] {
                [leader, ..] if leads(leader) >= fair && leads(new) < fair => 0,
                [leader, second, ..] if self.successors(leader)[new].topic >= self.successors(leader)[second].topic => {
                    set.len()
                }
                _ => 1,
            };
            set.insert(rank, new);
            self.count_order(&set, |count| *count += 1);
        }
        self.nodes_at(&set)
    }

    fn count_order(&mut self, set: &[usize], step: fn(&mut usize)) {
        step(&mut self.brokers[set[0]].leads.topic);
        if let [leader, second, ..] = *set {
            step(&mut self.successors(leader)[second].topic);
        }
    }

    fn successors(&mut self, leader: usize) -> &mut [Count] {
        if self.brokers[leader].successors.is_empty() {
            let held = self.image.replicas_on(self.brokers[leader].node);
            let count = |node| held.and_then(|held| held.successors.get(node)).copied().unwrap_or(0);
            let row = self.brokers.iter().map(|broker| Count { topic: 0, others: count(&broker.node) }).collect();
            self.brokers[leader].successors = row;
        }
        &mut self.brokers[leader].successors
    }

    fn active(&self) -> impl Iterator<Item = usize> {
        (0..self.brokers.len()).filter(|&at| self.brokers[at].is_active)
    }

    fn rack_mates(&self, at: usize, set: &[usize]) -> usize {
        set.iter().filter(|&&other| self.brokers[other].rack == self.brokers[at].rack).count()
    }

    /// Leaves out those that have been unregistered.
    fn places_of(&self, nodes: &[NodeId]) -> Vec<usize> {
        let place = |node| self.brokers.binary_search_by_key(node, |broker| broker.node);
        nodes.iter().filter_map(|node| place(node).ok()).collect()
    }

    fn nodes_at(&self, set: &[usize]) -> Vec<NodeId> {
        set.iter().map(|&at| self.brokers[at].node).collect()
    }
}
