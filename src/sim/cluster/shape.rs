//! Which nodes a cluster has, and their settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

use super::workload::GROUP_SETTINGS;
use crate::config::BrokerConfig;
use crate::sim::node::Setup;
use crate::storage::Tuning;

pub const DATA: &str = "/data";
pub const BOTH_DIRS: [&str; 2] = [DATA, "/more"];
pub const BROKER_LISTENER: &str = "PLAINTEXT";
pub const CONTROLLER_LISTENER: &str = "CONTROLLER";
pub const BROKER_PORT: u16 = 9092;
pub const CONTROLLER_PORT: u16 = 9093;

#[derive(Clone, Debug)]
pub struct Shape {
    pub voters: Vec<i32>,
    pub brokers: Vec<i32>,
    /// Each start of a node picks among these.
    pub shards: RangeInclusive<usize>,
    pub log_dirs: &'static [&'static str],
    /// Whether the workload reassigns partitions and changes the voters.
    pub is_operated: bool,
    /// Nodes are told where the controllers are, and not which they are.
    pub bootstraps: bool,
    pub scrubs: bool,
    /// Whether the workload sets `ack.durability`, and keeps changing it.
    pub uses_memory: bool,
    /// Far less than `memory.budget.bytes` allows. The workload then has clients that fill it.
    pub memory_bytes: Option<usize>,
    /// How much a connection may have unread.
    pub window_bytes: usize,
    pub min_isr: usize,
    pub segment_bytes: u32,
    pub journal_bytes: u64,
    pub snapshot_slack: u64,
    pub session_ms: u64,
    pub lag_ms: u64,
    /// They win over all of the above.
    pub settings: Vec<(&'static str, &'static str)>,
}

pub fn host_of(node: i32) -> String {
    format!("node{node}")
}

impl Shape {
    pub fn new(voters: &[i32], brokers: &[i32]) -> Self {
        Self {
            voters: voters.to_vec(),
            brokers: brokers.to_vec(),
            shards: 1..=1,
            log_dirs: &[DATA],
            is_operated: false,
            bootstraps: false,
            scrubs: false,
            uses_memory: false,
            memory_bytes: None,
            window_bytes: 64 << 10,
            min_isr: 2,
            segment_bytes: 20_000,
            journal_bytes: 256 << 10,
            snapshot_slack: 64 << 10,
            session_ms: 1200,
            lag_ms: 1800,
            settings: Vec::new(),
        }
    }

    pub fn from_seed(seed: u64) -> Self {
        let layouts: [(&[i32], &[i32]); 10] = [
            (&[1, 2, 3], &[1, 2, 3]),
            (&[1, 2, 3], &[1, 2, 3]),
            (&[1, 2, 3], &[1, 2, 3]),
            (&[1], &[1, 2, 3]),
            (&[1], &[2, 3]),
            (&[1, 2, 3], &[2, 3]),
            (&[1], &[2, 3, 4, 5]),
            (&[1, 2, 3], &[3, 4, 5]),
            (&[1, 2, 3, 4, 5], &[1, 2, 3]),
            (&[1, 2, 3, 4, 5], &[1, 2, 3, 4, 5]),
        ];
        let mut rng = Rng::with_seed(!seed);
        let (voters, brokers) = rng.choice(layouts).unwrap();
        let mut settings = vec![("leader.imbalance.check.interval.seconds", "1")];
        settings.retain(|_| rng.u8(..4) == 0);
        settings.extend(GROUP_SETTINGS);
        let is_operated = rng.bool();
        settings.extend(seed.is_multiple_of(3).then_some(("replica.slow.sync.ms", "30")));
        if is_operated {
            settings.extend(
                ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"]
                    .map(|key| (key, "*")),
            );
        }
        let log_dirs: &[_] = if is_operated && rng.bool() { &BOTH_DIRS } else { &[DATA] };
        let bootstraps = voters.len() > 1 && rng.u8(..4) == 0;
        let is_held_back = !is_operated && !bootstraps && seed.is_multiple_of(3);
        settings.extend(is_held_back.then_some(("bobbin.version.max", "3")));
        settings.extend((seed % 8 == 1).then_some(("log.ack.durability", "memory")));
        Self {
            is_operated,
            log_dirs,
            bootstraps,
            shards: rng.choice([1..=1, 1..=1, 1..=2, 2..=2]).unwrap(),
            min_isr: rng.choice([1, 2, 2, 2, 2, 3]).unwrap().min(brokers.len()),
            segment_bytes: rng.choice([4000, 4000, 12_000, 1 << 20]).unwrap(),
            journal_bytes: rng.choice([64 << 10, 256 << 10]).unwrap(),
            snapshot_slack: rng.choice([500, 16 << 10, 128 << 10]).unwrap(),
            lag_ms: rng.choice([900, 1800]).unwrap(),
            memory_bytes: (seed % 5 == 2).then_some(1 << 20),
            window_bytes: rng.choice([2000, 16 << 10, 64 << 10, 64 << 10]).unwrap(),
            scrubs: seed % 3 == 2,
            uses_memory: seed % 4 == 1 && !is_held_back,
            settings,
            ..Self::new(voters, brokers)
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = i32> + use<> {
        1..=self.voters.iter().chain(&self.brokers).copied().max().unwrap()
    }

    pub fn replication_factor(&self) -> usize {
        self.brokers.len().min(3)
    }

    pub fn config(&self, node: i32, shards: usize) -> BrokerConfig {
        let parts = [
            (&self.brokers, "broker", format!("{BROKER_LISTENER}://{}:{BROKER_PORT}", host_of(node))),
            (&self.voters, "controller", format!("{CONTROLLER_LISTENER}://{}:{CONTROLLER_PORT}", host_of(node))),
        ];
        let own = parts.into_iter().filter(|(nodes, ..)| nodes.contains(&node));
        let (roles, listeners): (Vec<_>, Vec<_>) = own.map(|(_, role, listener)| (role, listener)).unzip();
        let named = |id| if self.bootstraps { String::new() } else { format!("{id}@") };
        let voters =
            Vec::from_iter(self.voters.iter().map(|&id| format!("{}{}:{CONTROLLER_PORT}", named(id), host_of(id))));
        let voters_key =
            if self.bootstraps { "controller.quorum.bootstrap.servers" } else { "controller.quorum.voters" };
        let settings = [
            ("node.id", node.to_string()),
            ("process.roles", roles.join(",")),
            ("listeners", listeners.join(",")),
            ("controller.listener.names", CONTROLLER_LISTENER.into()),
            (voters_key, voters.join(",")),
            ("controller.quorum.election.timeout.ms", "400".into()),
            ("controller.quorum.fetch.timeout.ms", "800".into()),
            ("broker.heartbeat.interval.ms", (self.session_ms / 4).to_string()),
            ("broker.session.timeout.ms", self.session_ms.to_string()),
            ("replica.lag.time.max.ms", self.lag_ms.to_string()),
            ("min.insync.replicas", self.min_isr.to_string()),
            ("offsets.topic.num.partitions", "1".into()),
            ("transaction.state.log.num.partitions", "2".into()),
            ("transaction.state.log.min.isr", self.min_isr.to_string()),
            ("log.retention.ms", "-1".into()),
            ("log.index.interval.bytes", "600".into()),
            ("log.dirs", self.log_dirs.join(",")),
            ("shard.count", shards.to_string()),
        ];
        let settings = settings.iter().map(|(key, value)| (*key, value.as_str())).chain(self.settings.iter().copied());
        let mut config = BrokerConfig::for_test(&Vec::from_iter(settings));
        config.cluster.snapshot_slack = self.snapshot_slack;
        config.memory_budget = self.memory_bytes.unwrap_or(config.memory_budget);
        config.force_segment_bytes(self.segment_bytes);
        config
    }

    pub fn tuning(&self) -> Tuning {
        let mut tuning = Setup::small(1, 1).tuning;
        (tuning.journal_bytes, tuning.prefill_bytes, tuning.open_files) = (self.journal_bytes, 128 << 10, 8);
        (tuning.checkpoint_interval, tuning.confirm_delay) = (Duration::from_secs(2), Duration::from_millis(50));
        tuning.bulk_partitions = 3;
        tuning.cleaner.backoff = Duration::from_millis(500);
        tuning.cleaner.retention_interval = Duration::from_millis(200);
        tuning.cleaner.scrub_interval = self.scrubs.then_some(Duration::from_millis(700));
        tuning
    }
}
