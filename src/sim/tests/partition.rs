//! The partition machine without a shard or a network: each test gives it events, and looks at its effects.

use std::time::Duration;

use bytes::Bytes;

use super::transactions::rig::{Replica, Rig, checked};
use crate::env::Clock;
use crate::metadata::{self, Broker, BrokerState, Image, Record};
use crate::protocol::testing::BatchBuilder;
use crate::replica::follower::{self, Truncation};
use crate::replica::messages::{Message, Notice, Report, Serial, Stored, Subscription};
use crate::replica::{
    Acks, Context, DiskEffect, Effect, FollowerEffect, FollowerRun, LastRun, LeaderShard, LinkId, Opening, Partition,
    Settings, StreamEffect, StreamId,
};
use crate::sim::effects::{answers, append, effects_in};
use crate::sim::executor::Sim;
use crate::types::{ErrorCode, Id, LeaderEpoch, Level, LogEnd, NodeId, Offset, ShardId, Waiter};

const MAX_LAG: Duration = Duration::from_secs(8);
const BROKER_EPOCH: i64 = 7;
const BROKER_2: LeaderShard = LeaderShard { node: NodeId(2), shard: ShardId(0) };

/// The replica of broker 1, of three.
struct Fixture<'a> {
    replica: &'a Replica,
    partition: Partition<Sim>,
    cluster: Image,
    /// Since they were last taken.
    effects: Vec<Effect>,
}

/// Broker 1 leads an empty log in epoch 1, and broker 2 follows it in the ISR.
fn as_leader(script: impl AsyncFnOnce(&mut Fixture<'_>)) {
    Rig::new(0).run(async |replica| {
        let (nodes, mut cluster) = (Vec::from([1, 2, 3].map(NodeId)), Image::default());
        cluster.level = Level::LATEST;
        for &id in &nodes {
            let (endpoints, directories, run, state) = (Vec::new(), Vec::new(), Id::default(), BrokerState::Active);
            let broker = Broker { id, epoch: BROKER_EPOCH, rack: None, endpoints, directories, run, state };
            cluster.replay(&Record::BrokerRegistered { broker });
        }
        let opening = Opening { node: NodeId(1), topic: "t", is_new: true, last_run: LastRun::default() };
        let (store, log) = (replica.store.clone(), replica.log.clone());
        let partition = Partition::new(store, log, metadata::Partition::new(nodes), opening);
        let mut fixture = Fixture { replica, partition, cluster, effects: Vec::new() };
        fixture.elect(1, 1);
        fixture.subscribe(2);
        script(&mut fixture).await;
    });
}

impl Fixture<'_> {
    /// Links always have room.
    fn handle(&mut self, event: impl FnOnce(&mut Partition<Sim>, &mut Context<'_, Sim>)) {
        let settings = Settings { node: NodeId(1), max_lag: MAX_LAG, ..Settings::default() };
        let effects = effects_in(&self.replica.sim, &self.cluster, &settings, |cx| {
            event(&mut self.partition, cx);
            let is_ready = |effect: &mut Effect| matches!(effect, Effect::Stream(_, StreamEffect::Ready));
            for ready in Vec::from_iter(cx.effects.extract_if(.., is_ready)) {
                if let (Effect::Stream(id, _), Some(mut streams)) = (ready, self.partition.streams()) {
                    streams.send(id, cx);
                }
            }
        });
        self.effects.extend(effects);
    }

    fn elect(&mut self, leader: i32, epoch: i32) {
        let (leader, leader_epoch, isr) = (Some(NodeId(leader)), LeaderEpoch(epoch), vec![NodeId(1), NodeId(2)]);
        let state = metadata::Partition { leader, leader_epoch, epoch, isr, ..self.partition.state().clone() };
        self.handle(|partition, cx| partition.on_metadata(state, cx));
    }

    fn stream(&self, node: i32) -> StreamId {
        StreamId { link: LinkId(node as u64), partition: self.replica.log.id, serial: Serial(0) }
    }

    /// With an empty log.
    fn subscribe(&mut self, node: i32) {
        let (leader_epoch, received) = (self.partition.state().leader_epoch, LogEnd { epoch: None, offset: Offset(0) });
        let subscription = Subscription { leader_epoch, received, stored: Stored::default(), portion: None };
        let (stream, follower) = (self.stream(node), FollowerRun { node: NodeId(node), broker_epoch: BROKER_EPOCH });
        self.handle(|partition, cx| assert!(partition.on_subscription(stream, follower, subscription, true, cx)));
    }

    fn report(&mut self, node: i32, synced: i64) {
        let (stream, stored) = (self.stream(node), Stored { start: Offset(0), synced: Offset(synced) });
        self.handle(|partition, cx| assert!(partition.on_progress(stream, stored, stored.synced, cx)));
    }

    /// One record with acks from all, up to the leader's sync.
    async fn produce(&mut self, name: char) {
        let batch = checked(BatchBuilder::new().record(None, b"value", 1));
        let batch = append(self.replica.log.id, batch, Acks::All { timeout: 10 * MAX_LAG });
        self.handle(|partition, cx| partition.append(batch, Waiter(name.into()), cx));
        self.replica.sync().await;
        self.handle(Partition::advance);
    }

    fn notify(&mut self, body: Notice) {
        let notice = Message { id: self.replica.log.id, serial: Serial(0), body };
        self.handle(|partition, cx| partition.on_notice(BROKER_2, notice, Bytes::new(), cx).unwrap());
    }

    fn has_asked(&self, is_wanted: impl Fn(&Effect) -> bool) -> bool {
        self.effects.iter().any(is_wanted)
    }

    fn take_answers(&mut self) -> Vec<(char, Result<i64, ErrorCode>)> {
        answers(std::mem::take(&mut self.effects))
            .map(|(to, it)| (char::from(to.0 as u8), it.map(|it| it.base_offset.0)))
            .collect()
    }
}

#[test]
fn the_high_watermark_rises_in_the_tick_that_gives_up_on_a_rejoining_follower() {
    as_leader(async |f| {
        f.produce('a').await;
        f.report(2, 1);
        f.subscribe(3);
        f.produce('b').await;
        f.report(2, 2);
        assert_eq!(f.take_answers(), [('a', Ok(0))], "the second waits for the follower that is about to join");

        f.replica.sim.sleep(MAX_LAG / 4).await;
        f.handle(Partition::on_tick);
        assert!(!f.has_asked(|effect| matches!(effect, Effect::StartTimer)), "no later tick would raise it");
        assert_eq!((f.replica.log.committed_offset(), f.take_answers()), (Offset(2), vec![('b', Ok(1))]));
    });
}

#[test]
fn waiting_producers_outlast_the_next_epoch_but_not_one_that_another_may_have_led() {
    as_leader(async |f| {
        f.produce('a').await;
        f.elect(1, 2);
        f.subscribe(2);
        assert_eq!(f.take_answers(), []);
        f.report(2, 1);
        f.produce('b').await;
        f.elect(1, 4);
        assert_eq!(f.take_answers(), [('a', Ok(0)), ('b', Err(ErrorCode::NotLeaderOrFollower))]);
    });
}

#[test]
fn a_deposed_leader_follows_and_drops_its_records_only_once_the_new_one_has_confirmed_that() {
    as_leader(async |f| {
        f.produce('a').await;
        f.elect(2, 2);
        assert!(f.has_asked(|effect| matches!(effect, Effect::Stream(_, StreamEffect::Closed))));
        assert!(f.has_asked(|effect| matches!(effect, Effect::Follower(BROKER_2, FollowerEffect::Join))));
        assert_eq!(f.take_answers(), [('a', Err(ErrorCode::NotLeaderOrFollower))]);
        let (first, end) = (f.partition.next_report(BROKER_2, Serial::default), follower::log_end(&f.replica.log));
        assert!(matches!(first.unwrap().body, Report::Subscribe { subscription } if subscription.received == end));

        f.notify(Notice::Diverged { end: LogEnd { offset: Offset(0), ..end } });
        let is_check = |effect: &_| matches!(effect, FollowerEffect::Send(_, Report::CheckTruncation { .. }));
        assert!(matches!(&f.effects[..], [Effect::Follower(BROKER_2, effect)] if is_check(effect)));
        f.notify(Notice::ConfirmTruncation {});
        assert!(f.has_asked(|it| matches!(it, Effect::Disk(DiskEffect::Truncate(Truncation::To(Offset(0)), None)))));
        f.elect(1, 3);
        assert!(f.partition.is_recovering(), "it leads nothing before the cut has ended");
    });
}
