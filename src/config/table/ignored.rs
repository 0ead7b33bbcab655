//! Broker settings that are checked and accepted, but have no effect.

use super::{DAY, GIB, HOUR, INT_MAX, KIB, MIB, MINUTE};
use crate::config::kind::Kind;
use crate::config::setting::{Reason, Setting, flag, int, list, long, of, short, text};

pub fn rows() -> Vec<Setting> {
    let groups = [
        (Reason::Coordinators, coordinators()),
        (Reason::Streamed, streamed()),
        (Reason::Links, links()),
        (Reason::Limits, limits()),
        (Reason::Monitoring, monitoring()),
        (Reason::Tiering, tiering()),
        (Reason::Synced, synced()),
        (Reason::Internals, internals()),
        (Reason::Obsolete, obsolete()),
    ];
    groups.into_iter().flat_map(|(reason, rows)| rows.into_iter().map(move |row| row.no_effect(reason))).collect()
}

fn coordinators() -> Vec<Setting> {
    vec![
        flag("errors.deadletterqueue.auto.create.topics.enable", false),
        text("errors.deadletterqueue.topic.name.prefix", "dlq."),
        int("group.share.assignment.interval.ms", 1000, 0..).dynamic(),
        flag("group.share.assignor.offload.enable", true).dynamic(),
        list("group.share.assignors", "simple"),
        int("group.share.delivery.count.limit", 5, 2..=10),
        text("group.share.dlq.manager.class.name", "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager"),
        flag("group.share.enable", false),
        int("group.share.heartbeat.interval.ms", 5000, 1..),
        int("group.share.initialize.retry.interval.ms", 30_000, 1..),
        int("group.share.max.assignment.interval.ms", 15_000, 0..),
        int("group.share.max.delivery.count.limit", 10, 5..=25),
        short("group.share.max.groups", 10, 1..=100),
        int("group.share.max.heartbeat.interval.ms", 15_000, 1..),
        int("group.share.max.partition.max.record.locks", 4000, 2000..=10_000),
        int("group.share.max.record.lock.duration.ms", MINUTE, 30_000..=HOUR),
        int("group.share.max.session.timeout.ms", MINUTE, 1..),
        int("group.share.max.share.sessions", 2000, 1..),
        int("group.share.max.size", 200, 1..=1000),
        int("group.share.min.assignment.interval.ms", 0, 0..),
        int("group.share.min.delivery.count.limit", 2, 2..=5),
        int("group.share.min.heartbeat.interval.ms", 5000, 1..),
        int("group.share.min.partition.max.record.locks", 100, 100..=2000),
        int("group.share.min.record.lock.duration.ms", 15_000, 1000..=30_000),
        int("group.share.min.session.timeout.ms", 45_000, 1..),
        int("group.share.partition.max.record.locks", 2000, 100..=10_000),
        text("group.share.persister.class.name", "org.apache.kafka.server.share.persister.DefaultStatePersister"),
        int("group.share.record.lock.duration.ms", 30_000, 1000..=HOUR),
        int("group.share.session.timeout.ms", 45_000, 1..),
        long("group.streams.acceptable.recovery.lag", 10_000, 0..),
        int("group.streams.assignment.interval.ms", 1000, 0..).dynamic(),
        flag("group.streams.assignor.offload.enable", true).dynamic(),
        list("group.streams.assignors", "sticky"),
        int("group.streams.heartbeat.interval.ms", 5000, 1..),
        int("group.streams.initial.rebalance.delay.ms", 3000, 0..),
        int("group.streams.max.assignment.interval.ms", 15_000, 0..),
        int("group.streams.max.heartbeat.interval.ms", 15_000, 1..),
        int("group.streams.max.session.timeout.ms", MINUTE, 1..),
        int("group.streams.max.size", INT_MAX, 1..),
        int("group.streams.max.standby.replicas", 2, 0..),
        int("group.streams.max.warmup.replicas", 20, 0..),
        int("group.streams.min.assignment.interval.ms", 0, 0..),
        int("group.streams.min.heartbeat.interval.ms", 5000, 1..),
        int("group.streams.min.session.timeout.ms", 45_000, 1..),
        int("group.streams.min.task.offset.interval.ms", 15_000, 1..),
        int("group.streams.num.standby.replicas", 0, 0..),
        int("group.streams.num.warmup.replicas", 2, 0..),
        list("group.streams.rack.aware.assignment.tags", ""),
        int("group.streams.session.timeout.ms", 45_000, 1..),
        int("group.streams.task.offset.interval.ms", MINUTE, 1..),
        int("share.coordinator.append.linger.ms", -1, -1..),
        int("share.coordinator.cold.partition.snapshot.interval.ms", 5 * MINUTE, 1..),
        int("share.coordinator.snapshot.update.records.per.snapshot", 500, 0..=500),
        int("share.coordinator.state.topic.compression.codec", 0, ..),
        short("share.coordinator.state.topic.min.isr", 2, 1..),
        int("share.coordinator.state.topic.num.partitions", 50, 1..),
        int("share.coordinator.state.topic.prune.interval.ms", 5 * MINUTE, 1..),
        short("share.coordinator.state.topic.replication.factor", 3, 1..),
        int("share.coordinator.state.topic.segment.bytes", 100 * MIB, 1..),
        int("share.coordinator.write.timeout.ms", 5000, 1..),
        flag("transaction.two.phase.commit.enable", false),
    ]
}

fn streamed() -> Vec<Setting> {
    vec![
        int("num.replica.fetchers", 1, 1..).dynamic(),
        int("replica.fetch.backoff.ms", 1000, 0..),
        int("replica.fetch.max.bytes", MIB, 0..),
        int("replica.fetch.min.bytes", 1, ..),
        int("replica.fetch.response.max.bytes", 10 * MIB, 0..),
        int("replica.fetch.wait.max.ms", 500, ..),
        int("replica.socket.receive.buffer.bytes", 64 * KIB, ..),
        int("replica.socket.timeout.ms", 30_000, ..),
    ]
}

fn links() -> Vec<Setting> {
    vec![
        int("controller.quorum.append.linger.ms", 25, 0..),
        int("controller.quorum.election.backoff.max.ms", 1000, 0..),
        int("controller.quorum.fetch.max.bytes", MIB, 1..),
        int("controller.quorum.fetch.snapshot.max.bytes", MIB, 1..),
        int("controller.quorum.request.timeout.ms", 2000, 0..),
        int("controller.quorum.retry.backoff.ms", 20, 0..),
        int("controller.socket.timeout.ms", 30_000, ..),
        int("request.timeout.ms", 30_000, ..),
        long("socket.connection.setup.timeout.max.ms", 30_000, ..),
        long("socket.connection.setup.timeout.ms", 10_000, ..),
    ]
}

fn limits() -> Vec<Setting> {
    vec![
        int("alter.log.dirs.replication.quota.window.num", 11, 1..),
        int("alter.log.dirs.replication.quota.window.size.seconds", 1, 1..),
        int("controller.quota.window.num", 11, 1..),
        int("controller.quota.window.size.seconds", 1, 1..),
        long("delegation.token.expiry.check.interval.ms", HOUR, 1..),
        long("delegation.token.expiry.time.ms", DAY, 1..),
        long("delegation.token.max.lifetime.ms", 7 * DAY, 1..),
        int("max.connection.creation.rate", INT_MAX, 0..),
        int("replication.quota.window.num", 11, 1..),
        int("replication.quota.window.size.seconds", 1, 1..),
    ]
}

fn monitoring() -> Vec<Setting> {
    vec![
        int("kafka.metrics.polling.interval.secs", 10, 1..),
        int("metrics.num.samples", 2, 1..),
        of(Kind::OneOf(&["INFO", "DEBUG", "TRACE"]), "metrics.recording.level", "INFO"),
        long("metrics.sample.window.ms", 30_000, 1..),
        int("telemetry.max.bytes", MIB, 1..),
    ]
}

fn tiering() -> Vec<Setting> {
    vec![
        flag("follower.fetch.last.tiered.offset.enable", false).dynamic(),
        int("remote.fetch.max.wait.ms", 500, 1..).dynamic(),
        long("remote.list.offsets.request.timeout.ms", 30_000, 1..).dynamic(),
        long("remote.log.index.file.cache.total.size.bytes", GIB, 1..).dynamic(),
        long("remote.log.index.file.cache.ttl.ms", 15 * MINUTE, -1..),
        int("remote.log.manager.copier.thread.pool.size", 10, 1..).dynamic(),
        long("remote.log.manager.copy.max.bytes.per.second", i64::MAX, 1..).dynamic(),
        int("remote.log.manager.copy.quota.window.num", 11, 1..),
        int("remote.log.manager.copy.quota.window.size.seconds", 1, 1..),
        int("remote.log.manager.expiration.thread.pool.size", 10, 1..).dynamic(),
        long("remote.log.manager.fetch.max.bytes.per.second", i64::MAX, 1..).dynamic(),
        int("remote.log.manager.fetch.quota.window.num", 11, 1..),
        int("remote.log.manager.fetch.quota.window.size.seconds", 1, 1..),
        int("remote.log.manager.follower.thread.pool.size", 2, 1..).dynamic(),
        long("remote.log.manager.task.interval.ms", 30_000, 1..),
        long("remote.log.manager.task.retry.backoff.max.ms", 30_000, 1..),
        long("remote.log.manager.task.retry.backoff.ms", 500, 1..),
        of(Kind::Double { min: 0.0, max: 0.5 }, "remote.log.manager.task.retry.jitter", "0.2"),
        int("remote.log.manager.thread.pool.size", 2, 1..),
        int("remote.log.metadata.custom.metadata.max.bytes", 128, 0..),
        text(
            "remote.log.metadata.manager.class.name",
            "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager",
        ),
        text("remote.log.metadata.manager.class.path", None),
        text("remote.log.metadata.manager.impl.prefix", "rlmm.config."),
        text("remote.log.metadata.manager.listener.name", None),
        int("remote.log.reader.max.pending.tasks", 100, 1..),
        int("remote.log.reader.threads", 10, 1..).dynamic(),
        text("remote.log.storage.manager.class.name", None),
        text("remote.log.storage.manager.class.path", None),
        text("remote.log.storage.manager.impl.prefix", "rsm.config."),
    ]
}

fn synced() -> Vec<Setting> {
    vec![
        int("log.flush.offset.checkpoint.interval.ms", MINUTE, 0..),
        int("log.flush.start.offset.checkpoint.interval.ms", MINUTE, 0..),
    ]
}

fn internals() -> Vec<Setting> {
    vec![
        int("add.partitions.to.txn.retry.backoff.max.ms", 100, 0..),
        int("add.partitions.to.txn.retry.backoff.ms", 20, 1..),
        int("background.threads", 10, 1..).dynamic(),
        long("controller.performance.always.log.threshold.ms", 2000, 0..),
        long("controller.performance.sample.period.ms", MINUTE, 100..),
        int("delete.records.purgatory.purge.interval.requests", 1, ..),
        list("early.start.listeners", None),
        int("fetch.purgatory.purge.interval.requests", 1000, ..),
        int("group.consumer.assignment.interval.ms", 1000, 0..).dynamic(),
        flag("group.consumer.assignor.offload.enable", true).dynamic(),
        int("group.consumer.max.assignment.interval.ms", 15_000, 0..),
        int("group.consumer.min.assignment.interval.ms", 0, 0..),
        int("group.consumer.regex.refresh.interval.ms", 10 * MINUTE, 10_000..),
        int("group.coordinator.append.linger.ms", -1, -1..),
        int("group.coordinator.background.threads", 2, 1..),
        int("group.coordinator.cached.buffer.max.bytes", 1_048_588, 512 * KIB..).dynamic(),
        int("group.coordinator.threads", 4, 1..),
        long("internal.metadata.delete.delay.millis", MINUTE, ..),
        int("internal.metadata.log.segment.bytes", None, ..),
        int("internal.metadata.max.batch.size.in.bytes", 8 * MIB, ..),
        long("log.dir.failure.timeout.ms", 30_000, 1..),
        long("metadata.log.max.record.bytes.between.snapshots", 20 * MIB, 1..),
        long("metadata.log.max.snapshot.interval.ms", HOUR, 0..),
        int("metadata.log.segment.bytes", GIB, 8 * MIB..),
        long("metadata.log.segment.ms", 7 * DAY, ..),
        int("metadata.max.idle.interval.ms", 500, 0..),
        long("metadata.max.retention.bytes", 100 * MIB, ..),
        long("metadata.max.retention.ms", 7 * DAY, ..),
        int("num.io.threads", 8, 1..).dynamic(),
        int("num.network.threads", 3, 1..).dynamic(),
        int("num.recovery.threads.per.data.dir", 2, 1..).dynamic(),
        int("num.replica.alter.log.dirs.threads", None, ..),
        int("offsets.load.buffer.size", 5 * MIB, 1..),
        int("offsets.topic.compression.codec", 0, ..),
        int("producer.id.expiration.check.interval.ms", 10 * MINUTE, 1..),
        int("producer.purgatory.purge.interval.requests", 1000, ..),
        long("queued.max.request.bytes", -1, ..),
        int("queued.max.requests", 500, 1..),
        long("replica.high.watermark.checkpoint.interval.ms", 5000, ..),
        long("server.max.startup.time.ms", i64::MAX, 0..),
        int("share.coordinator.cached.buffer.max.bytes", 1_048_588, 512 * KIB..).dynamic(),
        int("share.coordinator.load.buffer.size", 5 * MIB, 1..),
        int("share.coordinator.threads", 1, 1..),
        int("share.fetch.purgatory.purge.interval.requests", 1000, ..),
        int("transaction.abort.timed.out.transaction.cleanup.interval.ms", 10_000, 1..),
        int("transaction.remove.expired.transaction.cleanup.interval.ms", HOUR, 1..),
        int("transaction.state.log.load.buffer.size", 5 * MIB, 1..),
        long("unclean.leader.election.interval.ms", 5 * MINUTE, 1..),
        flag("unstable.api.versions.enable", false),
        flag("unstable.feature.versions.enable", false),
    ]
}

fn obsolete() -> Vec<Setting> {
    vec![
        text("advertised.host.name", None),
        text("advertised.port", None),
        text("auto.include.jmx.reporter", None),
        text("broker.id.generation.enable", None),
        text("control.plane.listener.name", None),
        text("controlled.shutdown.max.retries", None),
        text("controlled.shutdown.retry.backoff.ms", None),
        text("host.name", None),
        text("inter.broker.protocol.version", None),
        text("leader.imbalance.per.broker.percentage", None),
        text("log.message.downconversion.enable", None),
        text("log.message.format.version", None),
        text("log.message.timestamp.difference.max.ms", None),
        text("offsets.commit.required.acks", None),
        text("port", None),
        text("reserved.broker.max.id", None),
    ]
}
