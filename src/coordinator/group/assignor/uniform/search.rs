//! Finds chains of hand-overs: A gives a partition to B, B one of another topic to C, and so on.
//!
//! This is the primal-dual method for min-cost flow, where the cost is the number of partitions that leave
//! their owner. Members and topics have prices, such that no step costs less than the rise in price along
//! it. A step that costs exactly that is *tight*. Chains of tight steps are the cheapest there are, so
//! using only those keeps the moves at the minimum for whatever loads result.

use std::collections::BTreeMap;

use super::counts::Counts;
use crate::coordinator::group::assignor::bits::Bits;
use crate::coordinator::group::assignor::numbering::Numbering;

#[derive(Clone, Copy, PartialEq)]
pub enum Steps {
    Tight,
    Any,
}

/// What searches have visited.
#[derive(Clone)]
pub struct Reached {
    pub members: Bits,
    topics: Bits,
}

pub struct Search<'a> {
    numbering: &'a Numbering<'a>,
    member_prices: Vec<i32>,
    topic_prices: Vec<i32>,
    /// The members that chains may pass through, and the same by price.
    scope: Bits,
    by_price: BTreeMap<i32, Bits>,
    /// The giver and topic by which the last search came to each member.
    came_by: Vec<(usize, usize)>,
    queue: Vec<usize>,
    takers: Bits,
}

impl<'a> Search<'a> {
    pub fn new(numbering: &'a Numbering<'a>) -> Self {
        let members = numbering.members();
        Self {
            numbering,
            member_prices: vec![0; members],
            topic_prices: vec![0; numbering.topics.len()],
            scope: Bits::new(members),
            by_price: BTreeMap::new(),
            came_by: vec![(0, 0); members],
            queue: Vec::new(),
            takers: Bits::new(members),
        }
    }

    pub fn nothing_reached(&self) -> Reached {
        Reached { members: Bits::new(self.numbering.members()), topics: Bits::new(self.numbering.topics.len()) }
    }

    pub fn price(&self, member: usize) -> i32 {
        self.member_prices[member]
    }

    pub fn confine_to(&mut self, members: &[usize]) {
        self.scope = Bits::of(self.numbering.members(), members.iter().copied());
        self.sort_by_price();
    }

    /// Brings the steps that lead out of `reached`, none of which may be tight, one closer to being so.
    pub fn lower_prices(&mut self, reached: &Reached) {
        reached.members.iter().for_each(|member| self.member_prices[member] -= 1);
        reached.topics.iter().for_each(|topic| self.topic_prices[topic] -= 1);
        self.sort_by_price();
    }

    fn sort_by_price(&mut self) {
        self.by_price.clear();
        for member in self.scope.iter() {
            let peers = self.by_price.entry(self.member_prices[member]);
            peers.or_insert_with(|| Bits::new(self.numbering.members())).set(member, true);
        }
    }

    /// Shifts one unit of load from `giver` to one of `wanting` by tight steps, and says to which.
    /// A failure adds to `dead_ends`, which stay so until prices change.
    pub fn shift(
        &mut self,
        counts: &mut Counts,
        giver: usize,
        wanting: &Bits,
        dead_ends: &mut Reached,
    ) -> Option<usize> {
        let mut reached = dead_ends.clone();
        let Some(taker) = self.find(counts, giver, wanting, Steps::Tight, &mut reached) else {
            *dead_ends = reached;
            return None;
        };
        let mut member = taker;
        while member != giver {
            let (from, topic) = self.came_by[member];
            counts.give(from, topic);
            counts.take(member, topic);
            member = from;
        }
        Some(taker)
    }

    /// The nearest of `wanting` to which a chain leads from `start`, not passing through `reached`.
    pub fn find(
        &mut self,
        counts: &Counts,
        start: usize,
        wanting: &Bits,
        steps: Steps,
        reached: &mut Reached,
    ) -> Option<usize> {
        if reached.members.contains(start) {
            return None;
        }
        reached.members.set(start, true);
        self.queue.clear();
        self.queue.push(start);
        let mut next = 0;
        while let Some(&giver) = self.queue.get(next) {
            next += 1;
            // Starting at another topic each time, a member sheds some of every topic and not all of one.
            let held = counts.of(giver);
            let (before, after) = held.split_at(counts.load(giver).checked_rem(held.len()).unwrap_or(0));
            for held in after.iter().chain(before).filter(|held| held.count > 0) {
                let topic = held.topic;
                let tight = held.cost_of_giving() == self.topic_prices[topic] - self.member_prices[giver];
                if reached.topics.contains(topic) || (steps == Steps::Tight && !tight) {
                    continue;
                }
                reached.topics.set(topic, true);
                self.list_takers(counts, topic, steps);
                if let Some(taker) = self.takers.first_common(wanting) {
                    self.came_by[taker] = (giver, topic);
                    return Some(taker);
                }
                self.takers.subtract(&reached.members);
                reached.members.add(&self.takers);
                self.takers.iter().for_each(|taker| {
                    self.came_by[taker] = (giver, topic);
                    self.queue.push(taker);
                });
            }
        }
        None
    }

    fn list_takers(&mut self, counts: &Counts, topic: usize, steps: Steps) {
        let subscribers = &self.numbering.topics[topic].subscribers;
        self.takers.clear();
        if steps == Steps::Any {
            return self.takers.add_common(subscribers, &self.scope);
        }
        for (candidates, cost) in [(subscribers, 0), (counts.short_of(topic), -1)] {
            if let Some(priced) = self.by_price.get(&(self.topic_prices[topic] + cost)) {
                self.takers.add_common(candidates, priced);
            }
        }
    }
}
