//! Topic settings, declared through the broker settings that give their defaults.
//!
//! Where several rows name one topic setting, the first gives its type and meaning, and the first that is set wins.

use super::{DAY, GIB, HOUR, KIB, MIB, MINUTE};
use crate::config::kind::Kind;
use crate::config::setting::Reason::{Coordinators, Internals, Synced, Tiering};
use crate::config::setting::{Setting, double, flag, int, long, of};

pub fn rows() -> Vec<Setting> {
    [batches(), segments(), cleaning(), cleaner(), others()].concat()
}

pub fn topic_only() -> Vec<Setting> {
    vec![
        flag("errors.deadletterqueue.group.enable", false).no_effect(Coordinators),
        flag("remote.storage.enable", false).refused("tiered storage"),
        flag("remote.log.copy.disable", false).no_effect(Tiering),
        flag("remote.log.delete.on.disable", false).no_effect(Tiering),
    ]
}

fn batches() -> Vec<Setting> {
    const CODECS: Kind = Kind::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]);
    vec![
        int("message.max.bytes", MIB + 12, 0..)
            .topic("max.message.bytes")
            .means("The largest record batch, after compression. 128 MiB is never passed."),
        of(CODECS, "compression.type", "producer")
            .topic("compression.type")
            .means("The codec of stored batches. With producer, they are kept as they came."),
        int("compression.gzip.level", -1, 1..=9)
            .or(-1)
            .topic("compression.gzip.level")
            .means("The level at which the broker compresses with gzip. -1 is the codec's default."),
        int("compression.zstd.level", 3, -131_072..=22)
            .topic("compression.zstd.level")
            .means("The level at which the broker compresses with zstd."),
        of(Kind::OneOf(&["CreateTime", "LogAppendTime"]), "log.message.timestamp.type", "CreateTime")
            .topic("message.timestamp.type")
            .means("Whether records carry the producer's time or the broker's."),
        long("log.message.timestamp.before.max.ms", i64::MAX, 0..)
            .topic("message.timestamp.before.max.ms")
            .means("How far a producer's timestamp may be behind the broker's clock."),
        long("log.message.timestamp.after.max.ms", HOUR, 0..)
            .topic("message.timestamp.after.max.ms")
            .means("How far a producer's timestamp may be ahead of the broker's clock."),
    ]
}

fn segments() -> Vec<Setting> {
    vec![
        int("log.segment.bytes", GIB, MIB..).topic("segment.bytes").means("The size at which a segment is rolled."),
        long("log.roll.ms", None, 1..).topic("segment.ms").means("The age at which a segment is rolled."),
        int("log.roll.hours", 168, 1..)
            .topic_times("segment.ms", HOUR)
            .means("log.roll.ms in hours, if that is unset."),
        long("log.roll.jitter.ms", None, 0..)
            .topic("segment.jitter.ms")
            .means("The most that is taken at random off segment.ms, so that partitions do not roll together."),
        int("log.roll.jitter.hours", 0, 0..)
            .topic_times("segment.jitter.ms", HOUR)
            .means("log.roll.jitter.ms in hours, if that is unset."),
        int("log.index.size.max.bytes", 10 * MIB, 4..)
            .topic("segment.index.bytes")
            .means("The size of an index at which its segment is rolled."),
        int("log.index.interval.bytes", 4096, 0..)
            .topic("index.interval.bytes")
            .means("Bytes of batches between index entries."),
    ]
}

fn cleaning() -> Vec<Setting> {
    vec![
        of(Kind::ListOf(&["compact", "delete"]), "log.cleanup.policy", "delete")
            .topic("cleanup.policy")
            .means("With delete, old segments go. With compact, each key's last record stays, and a key is required."),
        long("log.retention.ms", None, -1..)
            .topic("retention.ms")
            .means("A segment is deleted once its newest record is this old. -1 is never."),
        int("log.retention.minutes", None, ..)
            .topic_times("retention.ms", MINUTE)
            .means("log.retention.ms in minutes, if that is unset."),
        int("log.retention.hours", 168, ..)
            .topic_times("retention.ms", HOUR)
            .means("log.retention.ms in hours, if that and log.retention.minutes are unset."),
        long("log.retention.bytes", -1, ..)
            .topic("retention.bytes")
            .means("A partition's oldest segment is deleted if this much would remain. -1 is no limit."),
        long("log.segment.delete.delay.ms", MINUTE, 0..).topic("file.delete.delay.ms").no_effect(Internals),
        long("log.cleaner.delete.retention.ms", DAY, 0..)
            .topic("delete.retention.ms")
            .means("How long a tombstone stays after the first compaction that meets it."),
        long("log.cleaner.min.compaction.lag.ms", 0, 0..)
            .topic("min.compaction.lag.ms")
            .means("A segment is not compacted until its newest record is this old."),
        long("log.cleaner.max.compaction.lag.ms", i64::MAX, 1..)
            .topic("max.compaction.lag.ms")
            .means("A record of this age starts a compaction, whatever the dirty ratio, even in the active segment."),
        of(Kind::Double { min: 0.0, max: 1.0 }, "log.cleaner.min.cleanable.ratio", "0.5")
            .topic("min.cleanable.dirty.ratio")
            .means("The share of a partition's closed segments that must be new for a compaction to start."),
    ]
}

fn cleaner() -> Vec<Setting> {
    vec![
        long("log.initial.task.delay.ms", 30_000, 0..).means("How long after a start retention and compaction wait."),
        long("log.retention.check.interval.ms", 5 * MINUTE, 1..)
            .means("The least time between two rounds of retention."),
        long("log.scrub.interval.ms", 604_800_000, 0..=31_536_000_000)
            .means("The time from the start of one search for damage in the segments to the next. 0 turns them off."),
        long("log.scrub.bytes.per.second", 8 * MIB, 1024..)
            .means("What the search for damage may read, over all shards."),
        flag("log.cleaner.enable", true).means("Whether anything is compacted."),
        long("log.cleaner.backoff.ms", 15_000, 0..).dynamic().means("The least time between two rounds of compaction."),
        long("log.cleaner.dedupe.buffer.size", 128 * MIB, ..)
            .dynamic()
            .means("The most memory for compaction's key maps, over all shards. A key takes about 27 bytes."),
        double("log.cleaner.io.max.bytes.per.second", "1.7976931348623157e308")
            .dynamic()
            .means("The most that compaction reads and writes, over all shards."),
        double("log.cleaner.io.buffer.load.factor", "0.9").dynamic().no_effect(Internals),
        int("log.cleaner.io.buffer.size", 512 * KIB, 0..).dynamic().no_effect(Internals),
        int("log.cleaner.threads", 1, 0..).dynamic().no_effect(Internals),
    ]
}

fn others() -> Vec<Setting> {
    vec![
        of(Kind::OneOf(&["disk", "memory"]), "log.ack.durability", "disk").topic("ack.durability").means(
            "Where the replicas hold a record when it is acknowledged. With memory, a crash of all of them can lose it.",
        ),
        long("log.flush.interval.messages", i64::MAX, 1..).topic("flush.messages").no_effect(Synced),
        long("log.flush.interval.ms", None, 0..).topic("flush.ms").no_effect(Synced),
        long("log.flush.scheduler.interval.ms", i64::MAX, 0..).topic("flush.ms").no_effect(Synced),
        flag("log.preallocate", false).topic("preallocate").no_effect(Internals),
        int("compression.lz4.level", 9, 1..=17).topic("compression.lz4.level").no_effect(Internals),
        long("log.local.retention.ms", -2, -2..).topic("local.retention.ms").no_effect(Tiering),
        long("log.local.retention.bytes", -2, -2..).topic("local.retention.bytes").no_effect(Tiering),
        long("log.remote.copy.lag.ms", 0, -1..).topic("remote.copy.lag.ms").no_effect(Tiering),
        long("log.remote.copy.lag.bytes", 0, -1..).topic("remote.copy.lag.bytes").no_effect(Tiering),
    ]
}
