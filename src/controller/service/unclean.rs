//! Unclean elections. Every active replica is first asked where its log ends, so that the rules can choose the one
//! that loses least.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::Term;
use super::session::{Caller, Session};
use crate::controller::{self, BrokerRun, Command, UncleanElection};
use crate::env::Env;
use crate::types::{Id, LogEnd, NodeId, PartitionId};

type Run = (NodeId, Id);

/// One query runs at a time.
#[derive(Default)]
pub(super) struct LogEndQueries {
    requests: RefCell<VecDeque<(Option<Vec<PartitionId>>, Caller)>>,
    /// No commit has come since the last look for partitions whose settings ask for an election.
    has_looked: Cell<bool>,
    question: Cell<u64>,
    asked: RefCell<BTreeMap<Run, Asked>>,
}

struct Asked {
    session: Rc<Session>,
    ends: Option<Vec<Option<LogEnd>>>,
}

impl LogEndQueries {
    /// `None` stands for every partition that has no leader.
    pub fn request(&self, ids: Option<Vec<PartitionId>>, caller: Caller) {
        self.requests.borrow_mut().push_back((ids, caller));
    }

    pub fn withdraw(&self, session: &Rc<Session>) {
        self.requests.borrow_mut().retain(|(_, caller)| !caller.is_of(session));
    }

    pub fn note_commit(&self) {
        self.has_looked.set(false);
    }

    pub fn note_answer(&self, question: u64, run: Run, ends: Vec<Option<LogEnd>>) {
        if let Some(asked) = self.asked.borrow_mut().get_mut(&run).filter(|_| question == self.question.get()) {
            asked.ends = Some(ends);
        }
    }
}

impl<E: Env> Term<E> {
    pub(super) async fn elect_uncleanly(self: Rc<Self>) {
        let queries = &self.log_end_queries;
        loop {
            self.changed.until(|| !queries.has_looked.get() || !queries.requests.borrow().is_empty()).await;
            if !queries.has_looked.replace(true) {
                let image = self.quorum.image();
                let ids = controller::wants_unclean_election(&image, &self.settings_under(&image));
                if !ids.is_empty() {
                    let mut elections = self.ask_replicas(ids).await;
                    elections.iter_mut().for_each(|election| self.pass_over_the_empty(election));
                    self.queue.add(Command::ElectUnclean(elections), None);
                }
                let ids = controller::wants_longest_log(&image);
                if !ids.is_empty() {
                    self.queue.add(Command::ElectLongest(self.ask_replicas(ids).await), None);
                }
            }
            let request = queries.requests.borrow_mut().pop_front();
            if let Some((ids, caller)) = request {
                let ids = ids.unwrap_or_else(|| self.quorum.image().leaderless().collect());
                self.queue.add(Command::ElectUnclean(self.ask_replicas(ids).await), Some(caller));
            }
        }
    }

    /// A wiped broker has nothing to recover and so is back first. Only an operator may prefer it to a whole replica.
    fn pass_over_the_empty(&self, election: &mut UncleanElection) {
        if self.quorum.image().partition(election.id).is_some_and(|partition| partition.awaits_replicas()) {
            election.ends.retain(|(_, end)| end.epoch.is_some());
        }
    }

    /// Gives one election for each of `ids`, in order. The rules refuse those that have been overtaken meanwhile.
    async fn ask_replicas(&self, ids: Vec<PartitionId>) -> Vec<UncleanElection> {
        let image = self.quorum.image();
        let (mut elections, mut places_of) = (Vec::new(), BTreeMap::<NodeId, Vec<usize>>::new());
        for id in ids {
            let partition = image.partition(id);
            for &node in partition.iter().filter(|partition| partition.leader.is_none()).flat_map(|p| &p.replicas) {
                places_of.entry(node).or_default().push(elections.len());
            }
            let leader_epoch = partition.map(|partition| partition.leader_epoch).unwrap_or_default();
            elections.push(UncleanElection { id, leader_epoch, ends: Vec::new() });
        }

        self.log_end_queries.question.set(self.log_end_queries.question.get() + 1);
        let ids_at = |places: &[usize]| places.iter().map(|&place| elections[place].id).collect();
        let all_have_answered = || {
            let awaited = places_of.iter().filter(|&(&node, places)| self.awaits_answer_from(node, || ids_at(places)));
            awaited.count() == 0
        };
        self.changed.until(all_have_answered).await;

        let image = self.quorum.image();
        for ((node, run), asked) in self.log_end_queries.asked.take() {
            let Some(broker) = image.brokers.get(&node).filter(|broker| broker.run == run) else { continue };
            for (&place, end) in places_of[&node].iter().zip(asked.ends.unwrap_or_default()) {
                elections[place].ends.extend(end.map(|end| (BrokerRun { node, epoch: broker.epoch }, end)));
            }
        }
        elections
    }

    /// Whether `node` is active and has yet to answer. It is asked once on each session that it opens.
    fn awaits_answer_from(&self, node: NodeId, ids: impl FnOnce() -> Vec<PartitionId>) -> bool {
        let image = self.quorum.image();
        let Some(broker) = image.active_epoch(node).and(image.brokers.get(&node)) else { return false };
        let mut asked = self.log_end_queries.asked.borrow_mut();
        let earlier = asked.get(&(node, broker.run));
        if earlier.is_some_and(|earlier| earlier.ends.is_some()) {
            return false;
        }
        let is_new = |session: &Rc<Session>| earlier.is_none_or(|earlier| !Rc::ptr_eq(&earlier.session, session));
        if let Some(session) = self.session(node, broker.run).filter(is_new) {
            session.ask_log_ends(self.log_end_queries.question.get(), ids());
            asked.insert((node, broker.run), Asked { session, ends: None });
        }
        true
    }
}
