use super::*;
use crate::metadata::{Broker, BrokerState, Record};
use crate::types::Id;

const MAX_LAG: Duration = Duration::from_secs(32);
const RUN: i64 = 7;

/// Broker 1 leads, from offset 10.
struct Fixture {
    isr: Isr,
    state: Partition,
    min_size: usize,
    cluster: Image,
    now: Duration,
    log_end: i64,
    /// On the leader.
    unsynced: i64,
    high_watermark: i64,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Fixture {
    fn new(isr: &[i32], min_size: usize) -> Self {
        Self::with_slow_sync(isr, min_size, None)
    }

    fn with_slow_sync(isr: &[i32], min_size: usize, slow_sync: Option<Duration>) -> Self {
        let mut fixture = Self {
            isr: Isr::new(NodeId(1), Offset(10), MAX_LAG, slow_sync),
            state: Partition::new(nodes(&[1, 2, 3])),
            min_size,
            cluster: Image::default(),
            now: Duration::ZERO,
            log_end: 10,
            unsynced: 0,
            high_watermark: 5,
        };
        (1..=3).for_each(|node| fixture.register(node, RUN, BrokerState::Active));
        fixture.commit(isr);
        fixture
    }

    fn register(&mut self, node: i32, epoch: i64, state: BrokerState) {
        let (endpoints, directories) = Default::default();
        let broker = Broker { id: NodeId(node), epoch, rack: None, endpoints, directories, run: Id::default(), state };
        self.cluster.replay(&Record::BrokerRegistered { broker });
    }

    fn at<T>(&mut self, call: impl FnOnce(&mut Isr, Snapshot<'_>) -> T) -> T {
        let (log_end, high_watermark) = (Offset(self.log_end), Offset(self.high_watermark));
        let synced = Offset(self.log_end - self.unsynced);
        let result = call(
            &mut self.isr,
            Snapshot { now: self.now, log_start: Offset(0), log_end, synced, high_watermark, cluster: &self.cluster },
        );
        self.high_watermark = self.high_watermark.max(self.isr.committed(synced, &self.cluster).0);
        result
    }

    fn commit(&mut self, isr: &[i32]) {
        (self.state.isr, self.state.epoch) = (nodes(isr), self.state.epoch + 1);
        let (state, min_size) = (self.state.clone(), self.min_size);
        self.at(|isr, at| isr.update(&state, min_size, at));
    }

    fn append(&mut self, records: i64) {
        self.log_end += records;
        self.at(|isr, at| isr.on_append(at.log_end, || at.now));
    }

    fn report_as(&mut self, node: i32, broker_epoch: i64, synced: i64) {
        let progress = Progress { broker_epoch, synced: Offset(synced), held: Offset(synced), log_start: Offset(0) };
        self.at(|isr, at| isr.on_progress(NodeId(node), progress, at));
    }

    fn report(&mut self, node: i32, synced: i64) {
        self.report_as(node, RUN, synced);
    }

    /// It subscribes with its log ending at `end`.
    fn subscribe(&mut self, node: i32, serial: u32, end: i64, wants_batches: bool) {
        let stopped_at = (!wants_batches).then_some(Offset(end));
        self.isr.on_subscription(NodeId(node), Subscribed { broker_epoch: RUN, serial: Serial(serial), stopped_at });
        self.report(node, end);
    }

    fn review_after(&mut self, seconds: u64) -> Option<Vec<i32>> {
        self.now += Duration::from_secs(seconds);
        self.at(Isr::review).map(|followers| followers.iter().map(|(node, _)| node.0).collect())
    }
}

#[test]
fn the_high_watermark_is_the_least_synced_offset_in_the_isr() {
    let mut f = Fixture::new(&[1, 2, 3], 1);
    f.report(2, 10);
    assert_eq!(f.high_watermark, 5);
    f.report(3, 8);
    assert_eq!(f.high_watermark, 8);
    assert_eq!(f.isr.committed(Offset(6), &f.cluster), Offset(6), "the leader's own disk counts too");
}

#[test]
fn a_lagging_follower_counts_until_the_controller_agrees() {
    let mut f = Fixture::new(&[1, 2, 3], 1);
    f.report(2, 10);
    assert_eq!([f.review_after(32), f.review_after(1), f.review_after(60)], [None, Some(vec![2]), None]);
    assert_eq!(f.high_watermark, 5);
    f.commit(&[1, 2]);
    assert_eq!(f.high_watermark, 10);
}

#[test]
fn an_idle_partition_keeps_its_isr_and_needs_no_timer() {
    let mut f = Fixture::new(&[1, 2], 1);
    assert!(f.isr.needs_timer());
    f.report(2, 10);
    assert!(!f.isr.needs_timer());
    assert_eq!(f.review_after(9999), None);
    f.append(1);
    assert_eq!([f.review_after(32), f.review_after(1)], [None, Some(vec![])]);
}

#[test]
fn a_follower_that_is_always_one_step_behind_stays_and_one_that_falls_back_does_not() {
    let mut f = Fixture::new(&[1, 2, 3], 1);
    for round in 1..=8 {
        f.append(100);
        f.report(2, f.log_end - 100);
        f.report(3, 10 + round);
        assert_eq!(f.review_after(5), (round == 7).then(|| vec![2]), "round {round}");
    }
}

#[test]
fn a_follower_joins_only_at_the_high_watermark_and_the_start_of_the_epoch() {
    let mut f = Fixture::new(&[1, 2], 1);
    f.append(10);
    f.report(3, 9);
    assert_eq!((f.review_after(0), f.high_watermark), (None, 5), "past the high watermark, but not in this epoch");
    f.report(2, 20);
    f.report(3, 19);
    assert_eq!(f.review_after(0), None);
    f.report(3, 20);
    assert_eq!(f.at(Isr::review), Some(vec![(NodeId(2), None), (NodeId(3), Some(RUN))]));
}

#[test]
fn the_high_watermark_waits_briefly_for_a_follower_that_is_about_to_join() {
    let mut f = Fixture::new(&[1], 1);
    f.append(10);
    f.report(3, 12);
    f.append(10);
    assert_eq!((f.review_after(4), f.high_watermark), (None, 20));
    assert_eq!((f.review_after(1), f.high_watermark), (None, 30));
}

#[test]
fn a_proposed_member_counts_until_a_new_partition_epoch_even_if_it_is_refused() {
    let mut f = Fixture::new(&[1], 1);
    f.report(3, 10);
    assert_eq!(f.review_after(0), Some(vec![3]));
    f.register(3, RUN, BrokerState::Fenced);
    f.append(5);
    assert_eq!((f.isr.withdrawal(), f.review_after(99), f.high_watermark), (vec![], None, 10));
    f.commit(&[1]);
    assert_eq!(f.high_watermark, 15);
}

#[test]
fn a_fenced_or_stopping_broker_is_not_proposed() {
    let mut f = Fixture::new(&[1], 1);
    f.report(2, 10);
    for (state, proposal) in
        [(BrokerState::Fenced, None), (BrokerState::Stopping, None), (BrokerState::Active, Some(vec![2]))]
    {
        f.register(2, RUN, state);
        assert_eq!(f.review_after(0), proposal);
    }
}

#[test]
fn a_restarted_broker_does_not_join_on_its_earlier_progress() {
    let mut f = Fixture::new(&[1], 1);
    f.report(2, 10);
    f.register(2, RUN + 1, BrokerState::Active);
    assert_eq!(f.review_after(0), None);
    f.report_as(2, RUN + 1, 0);
    f.report(2, 10);
    assert_eq!(f.review_after(0), None);
    f.report_as(2, RUN + 1, 10);
    assert_eq!(f.review_after(0), Some(vec![2]));
}

#[test]
fn nothing_is_committed_below_the_minimum_or_while_any_replica_is_eligible() {
    let mut f = Fixture::new(&[1], 2);
    f.report(2, 10);
    assert_eq!((f.review_after(0), f.isr.is_short(), f.high_watermark), (Some(vec![2]), true, 5));
    f.state.eligible = nodes(&[3]);
    f.commit(&[1, 2]);
    assert_eq!(f.high_watermark, 5);
    f.state.eligible.clear();
    f.commit(&[1, 2]);
    assert_eq!(f.high_watermark, 10);
    assert!(!Fixture::new(&[1, 2, 3], 9).isr.is_short(), "the minimum is capped at the number of replicas");
}

#[test]
fn a_follower_dropped_for_lag_does_not_flap_back_in() {
    let mut f = Fixture::new(&[1, 2], 2);
    f.report(2, 10);
    f.append(1);
    assert_eq!(f.review_after(33), Some(vec![]));
    f.commit(&[1]);
    assert_eq!((f.review_after(0), f.high_watermark), (None, 10));
}

#[test]
fn what_is_replicated_waits_for_replicas_outside_the_isr() {
    let mut f = Fixture::new(&[1, 2], 1);
    f.report(2, 10);
    assert_eq!(f.isr.replicated(Offset(10)), Offset(0));
    f.report(3, 4);
    assert_eq!(f.isr.replicated(Offset(10)), Offset(4));
}

#[test]
fn followers_are_not_blamed_for_the_disk_of_their_leader() {
    let mut f = Fixture::new(&[1, 2, 3], 1);
    [2, 3].into_iter().for_each(|node| f.report(node, 10));
    f.unsynced = 5;
    f.append(5);
    assert_eq!(f.review_after(100), None);
    f.unsynced = 0;
    f.report(2, 15);
    assert_eq!([f.review_after(32), f.review_after(1)], [None, Some(vec![2])]);
}

impl Fixture {
    fn impatient(min_size: usize) -> Self {
        let mut f = Self::with_slow_sync(&[1, 2, 3], min_size, Some(Duration::from_millis(50)));
        [2, 3].into_iter().for_each(|node| f.report(node, 10));
        f
    }

    /// Appends every 10 ms, while brokers 2 and 3 sync at the given intervals, and the controller grants everything.
    /// Gives each new ISR with its time.
    fn load(&mut self, seconds: u64, sync_ms: [u64; 2]) -> Vec<(u64, Vec<i32>)> {
        let mut changes = Vec::new();
        for ms in (10..=seconds * 1000).step_by(10) {
            self.now += Duration::from_millis(10);
            for (node, _) in (2..).zip(sync_ms).filter(|(_, interval)| ms % interval == 0) {
                self.report(node, self.log_end);
            }
            self.append(1);
            if let Some(followers) = self.review_after(0) {
                self.commit(&[&[1], &followers[..]].concat());
                changes.push((ms, followers));
            }
        }
        changes
    }
}

#[test]
fn a_slow_follower_leaves_within_a_second_and_returns_ever_later() {
    let mut f = Fixture::impatient(2);
    assert_eq!(f.load(5, [10, 40]), []);
    let mut seconds_until = |seconds, sync_ms, isr: &[i32]| match &f.load(seconds, [10, sync_ms])[..] {
        [(ms, followers)] if followers == isr => ms / 1000,
        changes => panic!("{changes:?}"),
    };
    assert_eq!(seconds_until(60, 200, &[2]), 0, "it keeps up, and yet stays out");
    assert_eq!(seconds_until(15, 10, &[2, 3]), 10);
    assert_eq!(seconds_until(1, 200, &[2]), 0);
    assert_eq!(seconds_until(25, 10, &[2, 3]), 20);
}

#[test]
fn slowness_never_takes_the_isr_below_its_minimum() {
    assert_eq!(Fixture::impatient(3).load(10, [200, 200]), []);
    assert_eq!(Fixture::impatient(2).load(10, [200, 200]).len(), 1);
    assert_eq!(Fixture::new(&[1, 2, 3], 1).load(10, [200, 200]), [], "it is off by default");

    let mut f = Fixture::impatient(2);
    assert_eq!(f.load(2, [10, 200]).len(), 1);
    f.register(2, RUN, BrokerState::Fenced);
    f.commit(&[1]);
    assert_eq!(f.load(5, [9999, 200]), [(10, vec![3])], "a slow one is better than none");
}

#[test]
fn neither_a_single_late_sync_nor_a_pause_of_the_leader_is_slowness() {
    let mut f = Fixture::impatient(1);
    for _ in 0..10 {
        f.append(1);
        assert_eq!([f.review_after(0), f.review_after(5)], [None, None]);
        assert_eq!(f.load(1, [10, 10]), []);
    }
}

#[test]
fn lateness_under_a_throttle_does_not_keep_a_follower_out() {
    let mut f = Fixture::impatient(2);
    assert_eq!(f.load(1, [10, 200]).len(), 1);
    let is_proposed = (0..11).any(|_| {
        f.append(1);
        f.review_after(0);
        f.now += Duration::from_secs(1);
        f.isr.on_throttled(NodeId(3));
        [2, 3].into_iter().for_each(|node| f.report(node, f.log_end));
        f.review_after(0) == Some(vec![2, 3])
    });
    assert!(is_proposed);
}

#[test]
fn what_the_isr_and_all_eligible_replicas_with_full_disks_hold_is_committed() {
    let mut f = Fixture::new(&[1, 2, 3], 3);
    f.state.eligible = nodes(&[2, 3]);
    f.commit(&[1]);
    f.subscribe(2, 0, 9, false);
    assert_eq!((f.high_watermark, f.isr.earlier_commit_bound(&f.cluster)), (5, Offset(9)));
    f.subscribe(3, 0, 8, false);
    assert_eq!((f.high_watermark, f.isr.earlier_commit_bound(&f.cluster)), (8, Offset(8)));
}

#[test]
fn a_full_replica_that_is_not_eligible_says_nothing_of_what_is_committed() {
    let mut f = Fixture::new(&[1], 2);
    f.subscribe(2, 0, 9, false);
    assert_eq!((f.high_watermark, f.isr.earlier_commit_bound(&f.cluster)), (5, Offset(10)));
}

#[test]
fn a_follower_with_a_full_disk_joins_only_once_it_takes_batches_again() {
    let mut f = Fixture::new(&[1], 1);
    f.subscribe(2, u32::MAX, 10, false);
    assert_eq!(f.review_after(0), None);
    f.subscribe(2, 0, 10, true);
    // A late copy of the first changes nothing.
    f.subscribe(2, u32::MAX, 10, false);
    assert_eq!(f.review_after(0), Some(vec![2]));
}
