//! Evens out how often each broker is chosen, with the fewest changes.
//!
//! This is a flow of least cost. A swap in one partition is an edge between two brokers, which costs 1 if it makes a
//! copy, -1 if it takes one back, and otherwise 0. Load moves along cheapest chains of swaps, so it also finds its way
//! where racks forbid the direct move, and each state on the way is the cheapest with its loads.

use std::collections::{BTreeSet, VecDeque};

/// The brokers that one partition has chosen.
pub struct Choice {
    /// Those that cost nothing.
    pub origin: Vec<usize>,
    pub held: Vec<usize>,
}

impl Choice {
    pub fn new(origin: Vec<usize>) -> Self {
        Self { held: origin.clone(), origin }
    }

    fn cost_of_swap(&self, from: usize, to: usize) -> i32 {
        i32::from(self.origin.contains(&from)) - i32::from(self.origin.contains(&to))
    }
}

/// Each choice must start as cheap as it can be. `may_swap` is given a partition, its choice, and the brokers that
/// would leave and join it.
pub fn level(choices: &mut [Choice], brokers: usize, may_swap: impl Fn(usize, &Choice, usize, usize) -> bool) {
    let (holdings, swaps) = (vec![BTreeSet::new(); brokers], vec![vec![[0; 3]; brokers]; brokers]);
    let mut graph = Graph { choices, may_swap, holdings, swaps, random: fastrand::Rng::with_seed(0) };
    for partition in 0..graph.choices.len() {
        graph.choices[partition].held.iter().for_each(|&broker| _ = graph.holdings[broker].insert(partition));
        graph.count_swaps(partition, 1);
    }
    while graph.relieve_all() {}
}

struct Graph<'a, F> {
    choices: &'a mut [Choice],
    may_swap: F,
    /// The partitions that hold each broker.
    holdings: Vec<BTreeSet<usize>>,
    /// From one broker to another, how many partitions offer a swap of cost -1, 0 and 1.
    swaps: Vec<Vec<[i32; 3]>>,
    random: fastrand::Rng,
}

/// The best way found to a broker.
#[derive(Clone, Copy)]
struct Chain {
    cost: i32,
    /// Of equally cheap chains, only in the shortest is no swap spoilt by an earlier one.
    length: usize,
    previous: usize,
}

impl<F: Fn(usize, &Choice, usize, usize) -> bool> Graph<'_, F> {
    /// Says whether anything changed.
    fn relieve_all(&mut self) -> bool {
        let (mut candidates, mut changed) = (BTreeSet::from_iter(0..self.holdings.len()), false);
        while let Some(&fullest) = candidates.iter().max_by_key(|&&broker| self.load(broker)) {
            if self.relieve(fullest) {
                changed = true;
            } else {
                candidates.remove(&fullest);
            }
        }
        changed
    }

    /// Takes one off `source`, if that makes the loads more even, or leaves them as even for less.
    fn relieve(&mut self, source: usize) -> bool {
        let chains = self.chains_from(source);
        let ends =
            chains.iter().enumerate().filter_map(|(end, chain)| Some((self.load(end), chain.as_ref()?.cost, end)));
        let Some((_, _, mut to)) = ends.min().filter(|&(load, cost, _)| (load + 1, cost) < (self.load(source), 0))
        else {
            return false;
        };
        let mut steps = Vec::new();
        while to != source {
            let from = chains[to].expect("a chain leads back to its source").previous;
            steps.push((from, to, self.cheapest_swap(from, to).expect("a chain is made of swaps")));
            to = from;
        }
        steps.into_iter().rev().for_each(|(from, to, cost)| self.swap(from, to, cost));
        true
    }

    /// Bellman and Ford's search. It ends because no cycle of swaps saves anything.
    fn chains_from(&self, source: usize) -> Vec<Option<Chain>> {
        let mut chains = vec![None; self.holdings.len()];
        chains[source] = Some(Chain { cost: 0, length: 0, previous: source });
        let mut queue = VecDeque::from([source]);
        while let Some(from) = queue.pop_front() {
            let here = chains[from].expect("only reached brokers are queued");
            for (to, best) in chains.iter_mut().enumerate() {
                let Some(cost) = self.cheapest_swap(from, to) else { continue };
                let chain = Chain { cost: here.cost + cost, length: here.length + 1, previous: from };
                if best.is_none_or(|best| (chain.cost, chain.length) < (best.cost, best.length)) {
                    assert!(chain.length < self.holdings.len(), "a cycle of swaps saves copies");
                    *best = Some(chain);
                    if !queue.contains(&to) {
                        queue.push_back(to);
                    }
                }
            }
        }
        chains
    }

    fn swap(&mut self, from: usize, to: usize, cost: i32) {
        // Always taking the first would fill a new broker with one topic.
        let start = self.random.usize(..self.choices.len());
        let mut held = self.holdings[from].range(start..).chain(self.holdings[from].range(..start)).copied();
        let partition = held.find(|&p| self.offers(p, from, to) && self.choices[p].cost_of_swap(from, to) == cost);
        let partition = partition.expect("a shortest chain keeps its swaps");
        self.count_swaps(partition, -1);
        self.choices[partition].held.iter_mut().filter(|broker| **broker == from).for_each(|broker| *broker = to);
        self.holdings[from].remove(&partition);
        self.holdings[to].insert(partition);
        self.count_swaps(partition, 1);
    }

    fn count_swaps(&mut self, partition: usize, change: i32) {
        let choice = &self.choices[partition];
        for &from in &choice.held {
            for to in 0..self.holdings.len() {
                if self.offers(partition, from, to) {
                    self.swaps[from][to][(choice.cost_of_swap(from, to) + 1) as usize] += change;
                }
            }
        }
    }

    fn offers(&self, partition: usize, from: usize, to: usize) -> bool {
        let choice = &self.choices[partition];
        !choice.held.contains(&to) && (self.may_swap)(partition, choice, from, to)
    }

    fn cheapest_swap(&self, from: usize, to: usize) -> Option<i32> {
        self.swaps[from][to].iter().position(|&count| count > 0).map(|slot| slot as i32 - 1)
    }

    fn load(&self, broker: usize) -> usize {
        self.holdings[broker].len()
    }
}
