//! Models of the three kinds of consumer, all subscribed to `t`. Each has one request under way at a time.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupResponse;

use super::fixture::*;
use crate::coordinator::Waiter;
use crate::coordinator::fields::Writer;
use crate::coordinator::group::embedded::{ClassicAssignment, Subscription, encode_assignment};
use crate::coordinator::group::messages::text;
use crate::coordinator::group::{Request, Response};
use crate::types::{ErrorCode, PartitionId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Eager,
    Cooperative,
    Modern,
}

#[derive(Debug)]
enum Next {
    Join,
    Sync(Vec<(String, Bytes)>),
    Heartbeat,
}

#[derive(Debug)]
pub struct Consumer {
    pub kind: Kind,
    pub instance: Option<String>,
    pub owned: BTreeSet<i32>,
    id: String,
    epoch: i32,
    next: Next,
    waiting: Option<Waiter>,
    /// A modern member's latest assignment, until it has taken it up.
    told: Option<BTreeSet<i32>>,
    /// A modern member sends only what has changed, unless an answer went missing.
    has_news: bool,
    /// For a classic leader: the number of partitions that it last assigned, or 0 if it cannot know.
    leads: Option<usize>,
}

pub fn subscription(owned: &BTreeSet<i32>) -> Bytes {
    let mut out = Vec::new();
    let mut w = Writer::new(&mut out, 1, false);
    w.array(["t"], Writer::text).blob(&[]).array([owned], |w, owned| w.text("t").array(owned, |w, &i| w.i32(i)));
    out.into()
}

fn partition_count(f: &Fixture) -> usize {
    f.image.topic_named("t").unwrap().partitions.len()
}

impl Consumer {
    pub fn new(kind: Kind, number: u32, instance: Option<String>) -> Self {
        let id = if kind == Kind::Modern { format!("m{number}") } else { String::new() };
        let (owned, next) = (BTreeSet::new(), Next::Join);
        Self { kind, instance, owned, id, epoch: 0, next, waiting: None, told: None, has_news: true, leads: None }
    }

    pub fn step(&mut self, f: &mut Fixture, loses_answer: bool) {
        let waiter = self.waiting.take().unwrap_or_else(|| {
            let request = if self.kind == Kind::Modern { self.modern_request(f) } else { self.classic_request(f) };
            f.send(request)
        });
        match f.answer(waiter) {
            None => self.waiting = Some(waiter),
            Some(_) if loses_answer => self.on_error(ErrorCode::NotCoordinator),
            Some(Ok(response)) => self.on_response(f, response),
            Some(Err(code)) => self.on_error(code),
        }
    }

    pub fn close(self, f: &mut Fixture) {
        let request = match (self.kind, &self.instance) {
            (Kind::Modern, instance) => {
                let request =
                    full_heartbeat(&self.id, if instance.is_some() { -2 } else { -1 }, f.topic_id("t"), vec![]);
                consumer_heartbeat(request.with_instance_id(instance.as_deref().map(text)))
            }
            (_, None) => leave(&self.id, None),
            (_, Some(_)) => return,
        };
        let _ = f.ask(request);
    }

    fn modern_request(&mut self, f: &Fixture) -> Request {
        if let Some(told) = self.told.take() {
            (self.owned, self.has_news) = (told, true);
        }
        let mut request = full_heartbeat(&self.id, self.epoch, f.topic_id("t"), self.owned.iter().copied().collect());
        if !matches!(self.next, Next::Join) {
            (request.rebalance_timeout_ms, request.subscribed_topic_names) = (-1, None);
            request.topic_partitions.take_if(|_| !self.has_news);
        }
        consumer_heartbeat(request.with_instance_id(self.instance.as_deref().map(text)))
    }

    fn classic_request(&mut self, f: &Fixture) -> Request {
        if matches!(self.next, Next::Heartbeat) && self.leads.is_some_and(|count| count != partition_count(f)) {
            self.next = Next::Join;
        }
        match &self.next {
            Next::Join => {
                if self.kind == Kind::Eager {
                    self.owned.clear();
                }
                join(join_request(&self.id, self.instance.as_deref(), subscription(&self.owned)), 9)
            }
            Next::Sync(assignments) => sync(&self.id, self.epoch, assignments.clone()),
            Next::Heartbeat => heartbeat(&self.id, self.instance.as_deref(), self.epoch),
        }
    }

    fn on_response(&mut self, f: &Fixture, response: Response) {
        match response {
            Response::Joined(joined) if joined.error_code != 0 => self.id = joined.member_id.to_string(),
            Response::Joined(joined) => {
                (self.id, self.epoch) = (joined.member_id.to_string(), joined.generation_id);
                let count = if joined.skip_assignment { 0 } else { partition_count(f) };
                self.leads = (joined.leader == joined.member_id).then_some(count);
                self.next = Next::Sync(assign(f, &joined));
            }
            Response::Synced(synced) => {
                let assignment = ClassicAssignment::parse(&synced.assignment).unwrap().partitions;
                let assignment: BTreeSet<_> = assignment.into_iter().flat_map(|(_, indexes)| indexes).collect();
                self.next = if self.owned.is_subset(&assignment) { Next::Heartbeat } else { Next::Join };
                self.owned = assignment;
            }
            Response::ConsumerHeartbeat(heard) => {
                assert!(heard.member_epoch > 0);
                (self.epoch, self.next, self.has_news) = (heard.member_epoch, Next::Heartbeat, false);
                self.told =
                    heard.assignment.map(|a| a.topic_partitions.into_iter().flat_map(|t| t.partitions).collect());
            }
            Response::Done => {}
            other => panic!("{other:?}"),
        }
    }

    fn on_error(&mut self, code: ErrorCode) {
        match code {
            ErrorCode::NotCoordinator if self.kind != Kind::Modern && matches!(self.next, Next::Heartbeat) => return,
            ErrorCode::NotCoordinator | ErrorCode::RebalanceInProgress | ErrorCode::UnreleasedInstanceId => {}
            ErrorCode::IllegalGeneration => self.owned.clear(),
            // A fenced instance ends its process, which is then started again.
            ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch | ErrorCode::FencedInstanceId => {
                (self.owned, self.epoch) = (BTreeSet::new(), 0);
                if self.kind != Kind::Modern {
                    self.id.clear();
                }
            }
            other => panic!("{self:?} got {other:?}"),
        }
        self.next = Next::Join;
    }
}

/// Deals the partitions round, but holds back each that another member still owns.
fn assign(f: &Fixture, joined: &JoinGroupResponse) -> Vec<(String, Bytes)> {
    let (mut owners, topic) = (BTreeMap::<i32, Vec<usize>>::new(), f.topic_id("t"));
    for (at, member) in joined.members.iter().enumerate() {
        for index in Subscription::parse(&member.metadata).unwrap().owned.into_iter().flat_map(|(_, owned)| owned) {
            owners.entry(index).or_default().push(at);
        }
    }
    let assignments = joined.members.iter().enumerate().map(|(at, member)| {
        let dealt = (at as i32..partition_count(f) as i32).step_by(joined.members.len());
        let free = dealt.filter(|index| owners.get(index).is_none_or(|owners| *owners == [at]));
        let assignment: Vec<_> = free.map(|index| PartitionId { topic, index }).collect();
        (member.member_id.to_string(), encode_assignment(assignment.iter(), 1, &f.image))
    });
    assignments.collect()
}
