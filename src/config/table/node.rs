//! Settings of the node as a whole that take effect.

use super::{DAY, KIB, MAX_SHARDS, MIB, MINUTE, security};
use crate::config::kind::Kind;
use crate::config::setting::{Setting, flag, int, list, long, of, text};

pub fn rows() -> Vec<Setting> {
    [identity(), resources(), network(), requests(), monitoring()].concat()
}

fn identity() -> Vec<Setting> {
    vec![
        int("node.id", 1, 0..).means("This node's id in the cluster."),
        int("broker.id", -1, -1..).means("The older name of node.id. If both are set, they must agree."),
        text("cluster.id", None).means("The cluster's id. Unset, one is drawn when the cluster first starts."),
        text("broker.rack", None).means("This broker's rack. A partition's replicas are spread over the racks."),
    ]
}

fn resources() -> Vec<Setting> {
    vec![
        list("log.dirs", None).means("The directories that hold partitions. Unset, log.dir is used."),
        list("log.dir", "./bobbin-data").means("The directories that hold partitions, if log.dirs is unset."),
        list("cordoned.log.dirs", "")
            .dynamic_per_broker()
            .means("The entries of log.dirs that take no new replicas, or * for all."),
        list("log.dirs.lost", None)
            .means("The directory.id of each log directory that is gone for good. Its replicas are copied again."),
        int("log.dir.stall.timeout.ms", 15_000, 100..).means(
            "How long a read or write may take before its directory's replicas give way to others, until it ends.",
        ),
        text("metadata.log.dir", None).means("The directory of the metadata log. Unset, the first log directory."),
        int("shard.count", None, 1..=MAX_SHARDS as i64)
            .means("The number of shards. Unset, one for each CPU that the affinity mask and the cgroup quota allow."),
        text("shard.cpus", None).means("CPUs such as 0-3,8, each of which gets one shard. Wins over shard.count."),
        int("shard.busy.poll.us", 0, 0..=10_000)
            .means("How long a shard with no work polls before it sleeps. Only for cores that run nothing else."),
        long("memory.budget.bytes", None, 32 * MIB..).means(
            "Memory for caches, buffers and clients' state, at least 32 MiB for each shard. \
             Unset, a quarter of RAM or of the cgroup limit, whichever is less.",
        ),
        long("log.cache.min.bytes", None, 0..).means(
            "What the cache of recent batches may hold before it has grown, over all shards, and at most half of \
             memory.budget.bytes. Unset, 32 MiB for each shard and log directory.",
        ),
    ]
}

fn network() -> Vec<Setting> {
    const PROTOCOLS: &str = "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL";
    vec![
        list("listeners", "PLAINTEXT://:9092").means(
            "Where to listen, as NAME://host:port. An empty host is every interface, and port 0 any free port. \
             Without a settings file the default is PLAINTEXT://localhost:9092.",
        ),
        list("advertised.listeners", None).means(
            "The addresses that clients are sent to, by listener name. \
             Unset, the listener's own, with the host name in place of every interface.",
        ),
        text("listener.security.protocol.map", PROTOCOLS)
            .means("Each listener's protocol, as NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."),
        of(security::PROTOCOLS, "security.inter.broker.protocol", "PLAINTEXT")
            .means("Without inter.broker.listener.name, brokers reach each other on the listener of this name."),
        int("socket.listen.backlog.size", 50, 1..).means("Connections that may wait to be accepted."),
        int("socket.send.buffer.bytes", -1, 1..)
            .or(-1)
            .means("Each connection's SO_SNDBUF. -1 lets the kernel tune it."),
        int("socket.receive.buffer.bytes", -1, 1..)
            .or(-1)
            .means("Each connection's SO_RCVBUF. -1 lets the kernel tune it."),
        flag("socket.zero.copy.enable", true)
            .means("Whether sockets without TLS borrow the pages of large fetches where that is cheaper than a copy."),
        int("socket.request.max.bytes", 100 * MIB, 1..).means("The largest request."),
        long("connections.max.idle.ms", 10 * MINUTE, ..)
            .means("How long a connection may be idle before it is closed. 0 or less means for ever."),
    ]
}

fn requests() -> Vec<Setting> {
    vec![
        flag("auto.create.topics.enable", true).means("Whether asking for an unknown topic's metadata may create it."),
        flag("delete.topic.enable", true).means("Whether topics may be deleted."),
        int("num.partitions", 1, 1..).means("Partitions of a topic whose creator names no number."),
        int("default.replication.factor", 1, 1..=i16::MAX.into())
            .means("Replicas of a topic whose creator names no number."),
        int("fetch.max.bytes", 55 * MIB, KIB..).means("The most record bytes in a fetch, beyond its first batch."),
        int("max.incremental.fetch.session.cache.slots", 1000, 0..).means("The most fetch sessions kept."),
        int("max.request.partition.size.limit", 2000, 1..)
            .means("The most partitions in one DescribeTopicPartitions answer."),
        int("producer.id.expiration.ms", DAY, 1..)
            .dynamic()
            .means("How long a silent producer's sequences are remembered."),
    ]
}

fn monitoring() -> Vec<Setting> {
    vec![
        text("admin.listener", "127.0.0.1:9644").means(
            "Where metrics and health checks are served, as host:port. Port 0 is any free port, and empty is nowhere.",
        ),
        int("metrics.partitions.max", 1000, 0..)
            .dynamic()
            .means("How many partitions, the largest first, have series of their own. It also bounds those of lag."),
        of(Kind::OneOf(&["text", "json"]), "logging.format", "text").means("The format of log lines."),
        long("logging.slow.request.ms", 1000, -1..)
            .dynamic()
            .means("A request that takes this much longer than it asked to wait is logged. -1 logs none."),
    ]
}
