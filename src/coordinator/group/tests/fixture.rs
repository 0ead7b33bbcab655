//! One partition's machine with a clock, a cluster and a log, and short ways to ask it things.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use crate::config::GroupConfig;
use crate::coordinator::group::messages::text;
use crate::coordinator::group::{Answer, Client, Groups, Job, LoadProgress, Request, Response};
use crate::coordinator::load::{Replay, replay_batch};
use crate::coordinator::memory::Budget;
use crate::coordinator::{Machine, Producer, Replicas, Waiter};
use crate::metadata::{Image, Partition, Record};
use crate::protocol::marker::{Marker, Outcome};
use crate::security::acl::Subject;
use crate::types::{ErrorCode, Id, NodeId, Offset};

pub const GROUP: &str = "g";
pub const SESSION_MS: i32 = 10_000;
pub const REBALANCE_MS: i32 = 30_000;

/// Keys, values and times.
#[derive(Default)]
pub struct Log(pub Vec<(Vec<u8>, Option<Vec<u8>>, i64)>);

impl Replay for Log {
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>, written_ms: i64) -> Option<()> {
        self.0.push((key.to_vec(), value.map(<[u8]>::to_vec), written_ms));
        Some(())
    }
}

impl Log {
    /// Keeps the last record of each key among the first `count`, unless it is a tombstone.
    pub fn compact(&mut self, count: usize) {
        let last: HashMap<_, _> = self.0[..count].iter().enumerate().map(|(at, (key, ..))| (key.clone(), at)).collect();
        let stays = |at, (key, value, _): &(_, Option<_>, _)| at >= count || (last[key] == at && value.is_some());
        let records = std::mem::take(&mut self.0).into_iter().enumerate();
        self.0 = records.filter(|(at, record)| stays(*at, record)).map(|(_, record)| record).collect();
    }
}

pub struct Fixture {
    pub machine: Groups,
    pub config: Arc<GroupConfig>,
    pub budget: Rc<Budget>,
    pub image: Image,
    pub max_batch_bytes: usize,
    /// What commits ask for.
    pub retention_ms: i64,
    pub log: Log,
    /// The batches and markers of transactions, each after that many records of `log`.
    transactional: Vec<(usize, Bytes)>,
    pub jobs: Vec<Job>,
    pub now: Duration,
    answers: BTreeMap<Waiter, Option<Answer>>,
    replicas: Replicas,
    /// Records are not committed, and this is the number that were.
    stalled_at: Option<usize>,
    held: Vec<(Waiter, Answer)>,
    random: fastrand::Rng,
}

impl Fixture {
    /// Has the topic `t`, of six partitions.
    pub fn new(settings: &[&str]) -> Self {
        let usual = ["group.initial.rebalance.delay.ms=0", "group.consumer.session.timeout.ms=10000"];
        let settings: Vec<_> = usual.iter().chain(settings).map(|&setting| setting.to_owned()).collect();
        let config = crate::config::load(None, &settings).unwrap().config.groups;
        let budget = Budget::new(1 << 30);
        let mut fixture = Self {
            machine: Groups::new(config.clone(), &budget, 0),
            budget,
            replicas: Replicas::One,
            stalled_at: None,
            held: Vec::new(),
            config,
            image: Image::default(),
            max_batch_bytes: 1 << 20,
            retention_ms: -1,
            log: Log::default(),
            transactional: Vec::new(),
            jobs: Vec::new(),
            now: Duration::ZERO,
            answers: BTreeMap::new(),
            random: fastrand::Rng::with_seed(0),
        };
        fixture.create_topic("t", 6);
        fixture
    }

    pub fn change_cluster(&mut self, record: Record) {
        self.image.replay(&record);
        self.machine.set_image(self.image.clone(), self.max_batch_bytes);
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let (id, partitions) =
            (Id::generate(|| self.random.u64(..)), vec![Partition::new(vec![NodeId(1)]); partitions]);
        self.change_cluster(Record::TopicCreated { id, name: name.into(), overrides: BTreeMap::new(), partitions });
    }

    pub fn grow(&mut self, count: usize) {
        let partitions = vec![Partition::new(vec![NodeId(1)]); count];
        self.change_cluster(Record::PartitionsAdded { topic: self.topic_id("t"), partitions });
    }

    pub fn topic_id(&self, name: &str) -> Id {
        self.image.topic_named(name).unwrap().id
    }

    fn wall_ms(&self) -> i64 {
        1_700_000_000_000 + self.now.as_millis() as i64
    }

    fn drive(&mut self, call: impl FnOnce(&mut Groups)) {
        let wall_ms = self.wall_ms();
        self.machine.set_time(self.now, wall_ms);
        self.machine.set_replicas(self.replicas);
        call(&mut self.machine);
        let effects = self.machine.effects();
        for batch in effects.batches.drain(wall_ms) {
            assert!(batch.bytes.len() <= self.max_batch_bytes);
            replay_batch(&mut &batch.bytes[..], &mut self.log).unwrap();
        }
        let is_ahead = self.stalled_at.is_some_and(|at| self.log.0.len() + self.transactional.len() > at);
        let mut ready = std::mem::take(&mut effects.prompt_answers);
        self.held.append(&mut effects.answers);
        if !is_ahead {
            ready.append(&mut self.held);
        } else if self.replicas == Replicas::TooFew {
            ready.extend(self.held.drain(..).map(|(to, _)| (to, Err(ErrorCode::CoordinatorNotAvailable.into()))));
        }
        for (waiter, answer) in ready {
            let earlier = self.answers.get_mut(&waiter).expect("an answer comes once").replace(answer);
            assert!(earlier.is_none(), "an answer comes once");
        }
        self.jobs.append(&mut effects.jobs);
        self.machine.uncommitted().on_appended(is_ahead.then_some(Offset(1)));
    }

    pub fn set_replicas(&mut self, replicas: Replicas) {
        self.replicas = replicas;
        self.drive(|_| {});
    }

    /// Nothing more is committed until `catch_up`.
    pub fn stall(&mut self) {
        self.stalled_at = Some(self.log.0.len() + self.transactional.len());
    }

    pub fn catch_up(&mut self) {
        self.stalled_at = None;
        self.drive(|_| {});
    }

    pub fn send(&mut self, request: Request) -> Waiter {
        let waiter = Waiter(self.random.u64(..));
        self.answers.insert(waiter, None);
        self.drive(|machine| machine.handle(&request, waiter));
        waiter
    }

    pub fn answer(&mut self, waiter: Waiter) -> Option<Result<Response, ErrorCode>> {
        self.answers[&waiter].as_ref()?;
        self.answers.remove(&waiter)?.map(|answer| answer.map_err(|denial| denial.code))
    }

    pub fn ask(&mut self, request: Request) -> Result<Response, ErrorCode> {
        let waiter = self.send(request);
        self.answer(waiter).expect("the request waits")
    }

    pub fn error(&mut self, request: Request) -> Option<ErrorCode> {
        self.ask(request).err()
    }

    pub fn run_jobs(&mut self) {
        while let Some(job) = self.jobs.pop() {
            self.drive(|machine| machine.finish(job.run()));
        }
    }

    pub fn wait(&mut self, ms: i32) {
        let until = self.now + Duration::from_millis(ms as u64);
        while let Some(at) = self.machine.next_deadline().filter(|&at| at <= until) {
            self.now = self.now.max(at);
            self.drive(Groups::on_timeout);
        }
        self.now = until;
    }

    pub fn reload(&mut self) {
        self.drive(|machine| machine.dismiss_waiters(ErrorCode::NotCoordinator));
        assert!(self.answers.values().all(Option::is_some), "a request was forgotten");
        self.jobs.clear();
        self.machine = Groups::new(self.config.clone(), &self.budget, self.random.u64(..));
        for at in 0..=self.log.0.len() {
            for (_, batch) in self.transactional.iter().filter(|(after, _)| *after == at) {
                replay_batch(&mut &batch[..], &mut self.machine).unwrap();
            }
            if let Some((key, value, written_ms)) = self.log.0.get(at) {
                self.machine.replay(key, value.as_deref(), *written_ms).unwrap();
            }
        }
        self.machine.set_image(self.image.clone(), self.max_batch_bytes);
        let mut progress = LoadProgress::default();
        self.drive(|machine| while machine.resume(&mut progress) {});
    }

    pub fn state(&self) -> &'static str {
        self.machine.groups.get(GROUP).map_or("Dead", |group| group.state())
    }

    pub fn commit(&mut self, member: &str, generation: i32, topic: &str, index: i32) -> Option<ErrorCode> {
        let request = commit_request(member, generation, topic, index, 7).with_retention_time_ms(self.retention_ms);
        match self.ask(Request::Commit { request, version: 9 }) {
            Ok(Response::Committed(topics)) => ErrorCode::try_from_code(topics[0].partitions[0].error_code),
            other => other.err(),
        }
    }

    pub fn send_commit(&mut self, member: &str, generation: i32, topic: &str) {
        self.send(Request::Commit { request: commit_request(member, generation, topic, 0, 7), version: 9 });
    }

    /// Commits an offset of the first partition of `t` within a transaction of that producer.
    pub fn commit_within(&mut self, producer_id: i64, offset: i64) {
        assert_eq!(self.propose(producer_id, commit_request("", -1, "t", 0, offset)), None);
    }

    pub fn commit_as(&mut self, member: &str, instance: Option<&str>, generation: i32) -> Option<ErrorCode> {
        self.propose(1, commit_request(member, generation, "t", 0, 1).with_group_instance_id(instance.map(text)))
    }

    fn propose(&mut self, producer_id: i64, request: OffsetCommitRequest) -> Option<ErrorCode> {
        self.drive(|_| {});
        let proposed = self.machine.propose_commit(&request, Producer::first(producer_id));
        proposed.map(|(batch, _)| self.append(batch.unwrap().bytes)).err().map(|denial| denial.code)
    }

    pub fn mark(&mut self, producer_id: i64, outcome: Outcome) {
        let marker = Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, outcome, is_v2: false };
        self.append(marker.batch(0).bytes);
    }

    fn append(&mut self, batch: Bytes) {
        replay_batch(&mut &batch[..], &mut self.machine).unwrap();
        self.transactional.push((self.log.0.len(), batch));
        self.drive(|_| {});
    }

    /// Of the first partition of `t`, from a fetch of all offsets.
    pub fn offset(&mut self, require_stable: bool) -> Result<i64, ErrorCode> {
        let request = OffsetFetchRequestGroup::default().with_group_id(group_id()).with_topics(None);
        let Response::Offsets(topics) = self.ask(Request::FetchOffsets { request, require_stable })? else { panic!() };
        let [fetched] = &topics[0].partitions[..] else { panic!("{topics:?}") };
        ErrorCode::try_from_code(fetched.error_code).map_or(Ok(fetched.committed_offset), Err)
    }

    /// The topics that the group has offsets of.
    pub fn committed_topics(&mut self) -> Vec<String> {
        let request = OffsetFetchRequestGroup::default().with_group_id(group_id()).with_topics(None);
        let Ok(Response::Offsets(topics)) = self.ask(Request::FetchOffsets { request, require_stable: false }) else {
            panic!("no offsets")
        };
        topics.iter().map(|topic| topic.name.to_string()).collect()
    }
}

pub fn group_id() -> GroupId {
    GroupId(GROUP.into())
}

pub fn commit_request(member: &str, generation: i32, topic: &str, index: i32, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(text(topic))).with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic])
}

pub fn join_request(member: &str, instance: Option<&str>, metadata: Bytes) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_group_instance_id(instance.map(text))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(metadata)])
}

pub fn join(request: JoinGroupRequest, version: i16) -> Request {
    Request::Join { request, version, client: Client::default(), subject: anyone() }
}

fn anyone() -> Subject {
    Subject::new(None, "ann", [127, 0, 0, 1].into())
}

pub fn sync(member: &str, generation: i32, assignments: Vec<(String, Bytes)>) -> Request {
    let assignment = |(id, assignment): (String, _)| {
        SyncGroupRequestAssignment::default().with_member_id(id.into()).with_assignment(assignment)
    };
    let request = SyncGroupRequest::default().with_group_id(group_id()).with_member_id(text(member));
    Request::Sync(
        request.with_generation_id(generation).with_assignments(assignments.into_iter().map(assignment).collect()),
    )
}

pub fn heartbeat(member: &str, instance: Option<&str>, generation: i32) -> Request {
    let request = HeartbeatRequest::default().with_group_id(group_id()).with_member_id(text(member));
    Request::Heartbeat(request.with_group_instance_id(instance.map(text)).with_generation_id(generation))
}

pub fn leave(member: &str, instance: Option<&str>) -> Request {
    let leaver = leave_group_request::MemberIdentity::default().with_member_id(text(member));
    let members = vec![leaver.with_group_instance_id(instance.map(text))];
    Request::Leave(LeaveGroupRequest::default().with_group_id(group_id()).with_members(members))
}

/// With every field, for a subscriber of `t`.
pub fn full_heartbeat(member: &str, epoch: i32, topic: Id, owned: Vec<i32>) -> ConsumerGroupHeartbeatRequest {
    let owned =
        consumer_group_heartbeat_request::TopicPartitions::default().with_topic_id(topic.0).with_partitions(owned);
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(member))
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(REBALANCE_MS)
        .with_subscribed_topic_names(Some(vec![TopicName("t".into())]))
        .with_topic_partitions(Some(Vec::from_iter(Some(owned).filter(|owned| !owned.partitions.is_empty()))))
}

pub fn consumer_heartbeat(request: ConsumerGroupHeartbeatRequest) -> Request {
    Request::ConsumerHeartbeat { request: Box::new(request), client: Client::default(), subject: anyone() }
}
