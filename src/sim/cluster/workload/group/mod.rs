//! A consumer group whose members join, commit, leave, stall and crash. They fetch nothing.

mod classic;
mod consumer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use tracing::debug;

use super::Load;
use super::requests::GROUP_KEY;
use crate::sim::cluster::checks::{Commit, Owned, Ownership};
use crate::sim::cluster::client::{Client, topic_name, verdict};
use crate::types::{ErrorCode, PartitionId};

const GROUP: &str = "members";
/// For sessions and for rebalances. A join must be answered before its client gives up on the request.
const TIMEOUT_MS: i32 = 1000;

/// They let members time out within a run.
pub const GROUP_SETTINGS: [(&str, &str); 6] = [
    ("group.initial.rebalance.delay.ms", "50"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "1000"),
    ("group.consumer.min.heartbeat.interval.ms", "200"),
    ("group.consumer.heartbeat.interval.ms", "200"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Classic,
    Consumer,
}

pub struct Group {
    /// Each process picks one. With both, the group changes its protocol back and forth.
    protocols: &'static [Protocol],
    size: usize,
    topics: Vec<TopicName>,
    partitions: Vec<PartitionId>,
    ownership: RefCell<Ownership>,
    /// The latest generation in which a classic member has been given its assignment.
    generation: Cell<i32>,
    is_settled: Cell<bool>,
}

impl Group {
    /// Subscribes to those of `topics` that exist.
    pub fn start(load: &Rc<Load>, protocols: &'static [Protocol], topics: &[&str]) -> Rc<Self> {
        let (cluster, image) = (&load.cluster, load.cluster.audit.image());
        let topics = Vec::from_iter(topics.iter().filter_map(|name| image.topic_named(name)));
        let partitions = topics.iter().flat_map(|topic| topic.partitions_with_ids()).map(|(id, _)| id);
        let group = Rc::new(Self {
            protocols,
            size: 2 + cluster.below(2),
            partitions: BTreeSet::from_iter(partitions).into_iter().collect(),
            topics: topics.iter().map(|topic| topic_name(&topic.name)).collect(),
            ownership: RefCell::default(),
            generation: Cell::new(0),
            is_settled: Cell::new(false),
        });
        for number in 0..group.size {
            let (group, load) = (group.clone(), load.clone());
            let instance = cluster.one_in(3).then(|| StrBytes::from_string(format!("static-{number}")));
            cluster.spawn(async move {
                while !group.is_settled.get() {
                    Member::new(&load, &group, number, instance.clone()).live().await;
                    group.ownership.borrow_mut().note_unsteady(number);
                    load.pause(0..700).await;
                }
            });
        }
        group
    }

    /// Once the load is finishing, members no longer come and go. They stop when this has succeeded.
    pub fn settle(&self) -> Result<(), String> {
        self.ownership.borrow().check_settled(self.size, &self.partitions).map(|()| self.is_settled.set(true))
    }
}

/// One process. The next with its number takes its place, and its instance id if it is static.
struct Member {
    load: Rc<Load>,
    group: Rc<Group>,
    client: Client,
    number: usize,
    protocol: Protocol,
    instance: Option<StrBytes>,
    coordinator: Option<i32>,
    id: StrBytes,
    /// In the classic protocol, its generation. It is 0 while the member must join.
    epoch: i32,
    owned: Owned,
    /// The coordinator has heard all that the member could tell it.
    has_reported: bool,
    /// A join got no answer, so it may yet arrive and make it a member again.
    has_stray_join: bool,
    /// It has been told that it is no member, and nothing can undo that.
    is_removed: bool,
}

impl Member {
    fn new(load: &Rc<Load>, group: &Rc<Group>, number: usize, instance: Option<StrBytes>) -> Self {
        let protocol = load.cluster.pick(group.protocols);
        let id = match protocol {
            Protocol::Classic => String::new(),
            Protocol::Consumer => format!("member-{number}-{:x}", load.cluster.below(usize::MAX)),
        };
        Self {
            load: load.clone(),
            group: group.clone(),
            client: Client::new(&load.cluster),
            number,
            protocol,
            instance,
            coordinator: None,
            id: StrBytes::from_string(id),
            epoch: 0,
            owned: Owned::new(),
            has_reported: false,
            has_stray_join: false,
            is_removed: false,
        }
    }

    async fn live(mut self) {
        let cluster = self.load.cluster.clone();
        while !self.group.is_settled.get() {
            match self.round().await {
                Ok(()) => self.group.ownership.borrow_mut().note_steady(self.number, self.epoch, &self.owned),
                // Another process has its instance id.
                Err(ErrorCode::FencedInstanceId) => return self.commit().await.unwrap_or(()),
                Err(code) => {
                    debug!("SIM {} gets {code:?} in epoch {}", self.id, self.epoch);
                    self.group.ownership.borrow_mut().note_unsteady(self.number);
                }
            }
            self.load.pause(100..400).await;
            let mishap = if self.load.is_finishing.get() { continue } else { cluster.below(24) };
            let time = cluster.some_ms(200..2500);
            self.group.ownership.borrow_mut().note_unsteady(self.number);
            match mishap {
                0 => return self.leave().await,
                // It is taken for dead and replaced, and then turns out to have had one more commit in it.
                1 => {
                    cluster.count("group member crashed");
                    return cluster.spawn(async move {
                        self.load.cluster.world.sleep(time).await;
                        _ = self.commit().await;
                    });
                }
                2 | 3 => {
                    cluster.count("group member stalled");
                    cluster.world.sleep(time).await;
                    _ = self.commit().await;
                }
                _ => {}
            }
        }
    }

    async fn round(&mut self) -> Result<(), ErrorCode> {
        match self.protocol {
            Protocol::Classic => self.classic_heartbeat().await?,
            Protocol::Consumer => self.consumer_heartbeat().await?,
        }
        if self.load.is_finishing.get() || self.load.cluster.one_in(2) { self.commit().await } else { Ok(()) }
    }

    async fn leave(&mut self) {
        let left = match self.protocol {
            Protocol::Classic => self.classic_leave().await,
            Protocol::Consumer => self.consumer_leave().await,
        };
        if left.is_ok() {
            self.load.cluster.count("group member left");
            _ = self.commit().await;
        }
    }

    /// Commits all that it believes to own.
    async fn commit(&mut self) -> Result<(), ErrorCode> {
        if self.owned.is_empty() {
            return Ok(());
        }
        let (cluster, image) = (self.load.cluster.clone(), self.load.cluster.audit.image());
        let topic = |id: &PartitionId| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(id.index);
            let name = topic_name(&image.topic(id.topic).expect("it is never deleted").name);
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(vec![partition])
        };
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(self.owned.keys().map(topic).collect());
        // A classic group stores only the outcome of a rebalance, so until then a failover may undo a removal.
        let is_outdated = self.group.protocols == [Protocol::Classic] && self.epoch < self.group.generation.get();
        let (is_fenced, sent) = (self.is_removed || is_outdated, cluster.world.now());
        let outcome = self.ask(request, |answer| answer.topics[0].partitions[0].error_code).await.map(drop);
        debug!("SIM {} commits {:?} in epoch {}: {outcome:?}", self.id, self.owned, self.epoch);
        if is_fenced {
            assert!(outcome.is_err(), "fenced: {} has had a commit of epoch {} accepted", self.id, self.epoch);
            cluster.count(format!("{:?} member fenced", self.protocol));
        }
        outcome?;
        let commit = Commit { member: self.id.to_string(), sent, answered: cluster.world.now() };
        self.group.ownership.borrow_mut().note_commit(&self.owned, &commit);
        cluster.count(format!("{:?} member committed", self.protocol));
        Ok(())
    }

    fn own(&mut self, epoch: i32, assigned: BTreeSet<PartitionId>) {
        let since = |id| (id, self.owned.get(&id).copied().unwrap_or(self.load.cluster.world.now()));
        (self.epoch, self.owned) = (epoch, assigned.into_iter().map(since).collect());
    }

    /// Gives its partitions up, and must join again.
    fn disown(&mut self) {
        (self.epoch, self.owned, self.is_removed) = (0, Owned::new(), false);
    }

    async fn find_coordinator(&mut self) -> Result<i32, ErrorCode> {
        if self.coordinator.is_none() {
            self.coordinator = Some(self.client.coordinator(GROUP_KEY, GROUP).await?);
        }
        Ok(self.coordinator.unwrap())
    }

    async fn ask<R: Request>(&mut self, request: R, code: fn(&R::Response) -> i16) -> Result<R::Response, ErrorCode> {
        use ErrorCode::*;
        let node = self.find_coordinator().await?;
        let outcome = self.client.call(node, request).await.and_then(|answer| verdict(code(&answer)).map(|()| answer));
        self.coordinator
            .take_if(|_| matches!(outcome, Err(NetworkException | NotCoordinator | CoordinatorNotAvailable)));
        outcome
    }
}

fn group_id() -> GroupId {
    GroupId(GROUP.into())
}
