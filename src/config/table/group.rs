//! Settings of consumer groups and their offsets.

use super::{INT_MAX, KIB, MIB, MINUTE};
use crate::config::kind::Kind;
use crate::config::setting::{Setting, int, long, of, short};

pub fn rows() -> Vec<Setting> {
    [classic(), consumer(), offsets()].concat()
}

fn classic() -> Vec<Setting> {
    vec![
        int("group.initial.rebalance.delay.ms", 3000, ..)
            .means("How long an empty classic group waits for more members after each that joins."),
        int("group.min.session.timeout.ms", 6000, ..).means("The shortest session that a classic member may ask for."),
        int("group.max.session.timeout.ms", 30 * MINUTE, ..)
            .means("The longest session that a classic member may ask for."),
        int("group.max.size", INT_MAX, 1..).means("The most members of a classic group. 20,000 is never passed."),
    ]
}

fn consumer() -> Vec<Setting> {
    let protocols = Kind::ListOf(&["classic", "consumer", "share", "streams"]);
    let policies = Kind::OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]);
    vec![
        of(protocols, "group.coordinator.rebalance.protocols", "classic,consumer,streams")
            .means("Leaving out consumer turns that protocol off. Classic is always on, share and streams never."),
        of(Kind::ListOf(&["uniform", "range"]), "group.consumer.assignors", "uniform,range")
            .means("The assignors that members may name. The first is the default."),
        of(policies, "group.consumer.migration.policy", "bidirectional")
            .means("Which way a group with members may move between the classic and the consumer protocol."),
        int("group.consumer.max.size", INT_MAX, 1..)
            .means("The most members of a group in the consumer protocol. 20,000 is never passed."),
        int("group.consumer.heartbeat.interval.ms", 5000, 1..)
            .means("How often members in the consumer protocol send heartbeats."),
        int("group.consumer.min.heartbeat.interval.ms", 5000, 1..)
            .means("The least that a group's own consumer.heartbeat.interval.ms may be."),
        int("group.consumer.max.heartbeat.interval.ms", 15_000, 1..)
            .means("The most that a group's own consumer.heartbeat.interval.ms may be."),
        int("group.consumer.session.timeout.ms", 45_000, 1..)
            .means("How long a member in the consumer protocol may be silent."),
        int("group.consumer.min.session.timeout.ms", 45_000, 1..)
            .means("The least that a group's own consumer.session.timeout.ms may be."),
        int("group.consumer.max.session.timeout.ms", MINUTE, 1..)
            .means("The most that a group's own consumer.session.timeout.ms may be."),
    ]
}

fn offsets() -> Vec<Setting> {
    vec![
        int("offsets.commit.timeout.ms", 5000, 1..).means(
            "How long a coordinator of groups or transactions waits for its replicas before a client must retry.",
        ),
        int("offset.metadata.max.bytes", 4 * KIB, 0..).means("The most metadata that a committed offset may carry."),
        int("offsets.retention.minutes", 10_080, 1..).means("How long offsets that no member reads are kept."),
        long("offsets.retention.check.interval.ms", 10 * MINUTE, 1..)
            .means("How often expired offsets and empty groups are removed."),
        int("offsets.topic.num.partitions", 50, 1..).means("The partitions that __consumer_offsets is created with."),
        short("offsets.topic.replication.factor", 3, 1..)
            .means("The replicas that __consumer_offsets is created with, or as many as there are brokers."),
        int("offsets.topic.segment.bytes", 100 * MIB, 1..)
            .means("The segment.bytes that __consumer_offsets is created with, raised to at least 1 MiB."),
    ]
}
