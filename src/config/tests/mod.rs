mod cluster;
mod environment;
mod security;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;

use super::kind::Kind;
use super::load::{SettingsFile, resolve};
use super::machine::Machine;
use super::setting::Status;
use super::table::TABLE;
use super::*;
use crate::types::NodeId;

fn machine() -> Machine {
    Machine { cpus: vec![0, 1, 2, 3, 8], cpu_quota: Some(3), memory: 4 << 30, host_name: "box".into() }
}

fn load_in(environment: &Environment, text: &str, overrides: &[&str]) -> Result<Loaded, String> {
    let file = SettingsFile { name: "f".into(), text: text.into() };
    let overrides: Vec<_> = overrides.iter().map(|&text| text.to_owned()).collect();
    resolve(Some(file), environment, &overrides, &machine()).map_err(|error| error.to_string())
}

fn attempt(text: &str, overrides: &[&str]) -> Result<Loaded, String> {
    load_in(&Environment::default(), text, overrides)
}

fn config(text: &str) -> BrokerConfig {
    attempt(text, &[]).unwrap().config
}

fn warnings(text: &str) -> Vec<String> {
    attempt(text, &[]).unwrap().warnings
}

/// Each text must have exactly one problem, which holds the given words.
fn assert_refused(cases: &[(&str, &str)]) {
    for (text, words) in cases {
        let message = attempt(text, &[]).expect_err(text);
        assert!(message.starts_with("1 problem ") && message.contains(words), "{text}\n{message}");
    }
}

fn shown(listeners: &[Listener]) -> Vec<String> {
    listeners.iter().map(Listener::to_string).collect()
}

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

#[test]
fn without_a_file_only_localhost_is_served() {
    let Loaded { config: bare, warnings } = resolve(None, &Environment::default(), &[], &machine()).unwrap();
    assert_eq!((bare.node_id, warnings), (NodeId(1), vec![]));
    assert_eq!(shown(&bare.listeners), ["PLAINTEXT://localhost:9092"]);
    assert_eq!(bare.advertised, bare.listeners);
    assert_eq!(bare.log_dirs, [PathBuf::from("./bobbin-data")]);
    assert_eq!(bare.metadata_log_dir, bare.log_dirs[0]);
    assert_eq!((bare.socket_send_buffer_bytes, bare.connections_max_idle), (None, Some(Duration::from_secs(600))));
    let TopicConfig { segment_bytes, retention_ms, max_message_bytes, acks_from_memory, .. } =
        bare.topic_config(&map(&[]));
    assert_eq!((segment_bytes, retention_ms, max_message_bytes), (1 << 30, Some(604_800_000), 1_048_588));
    assert!(!acks_from_memory);
    assert_eq!(shown(&config("").listeners), ["PLAINTEXT://:9092"]);
}

#[test]
fn an_empty_file_is_pointed_out() {
    assert_eq!(warnings("# nothing\n"), ["f sets nothing, so the node listens on every interface"]);
}

#[test]
fn each_field_follows_its_key() {
    let c = config(
        "broker.id=7\ncluster.id=abc\nbroker.rack=r1  \nlog.dirs=/a, /b,\nmetadata.log.dir=/m\nnum.partitions=+3
        auto.create.topics.enable=FALSE\ndefault.replication.factor=2\nsocket.request.max.bytes=11
        socket.listen.backlog.size=12\nsocket.send.buffer.bytes=13\nsocket.receive.buffer.bytes=14\nmax.connections=15
        connections.max.idle.ms=-1\nfetch.max.bytes=1600\nmax.incremental.fetch.session.cache.slots=17
        max.request.partition.size.limit=18\nproducer.id.expiration.ms=19",
    );
    assert_eq!((c.node_id, c.cluster_id.as_deref(), c.rack.as_deref()), (NodeId(7), Some("abc"), Some("r1")));
    assert_eq!((c.log_dirs, c.metadata_log_dir), (vec!["/a".into(), "/b".into()], "/m".into()));
    assert_eq!(
        (c.auto_create_topics, c.delete_topic_enable, c.num_partitions, c.default_replication_factor),
        (false, true, 3, 2)
    );
    assert_eq!((c.socket_request_max_bytes, c.socket_listen_backlog, c.live.max_connections), (11, 12, 15));
    assert_eq!(
        (c.socket_send_buffer_bytes, c.socket_receive_buffer_bytes, c.connections_max_idle),
        (Some(13), Some(14), None)
    );
    assert_eq!((c.fetch_max_bytes, c.fetch_session_slots), (1600, 17));
    assert_eq!((c.max_request_partition_size_limit, c.live.producer_id_expiration_ms), (18, 19));
}

#[test]
fn every_bad_value_is_listed_with_its_place_and_range() {
    let text = "num.partitions=0\n\nlog.segment.bytes=hu\\u001bge\ncontroler.listener.names=C\nnode.id=2 # mine";
    assert_eq!(
        attempt(text, &["compression.type=brotli", "oops"]).unwrap_err(),
        r#"5 problems in the settings from f:
  line 1: num.partitions is "0", but must be a whole number from 1 to 2147483647
  line 3: log.segment.bytes is "hu\u{1b}ge", but must be a whole number from 1048576 to 2147483647
  line 5: node.id is "2 # mine", but must be a whole number from 0 to 2147483647 (a comment needs a line of its own)
  --override: "oops" must be written as key=value
  --override: compression.type is "brotli", but must be one of producer, uncompressed, gzip, snappy, lz4, zstd
  note: line 4: unknown setting "controler.listener.names" is ignored; the nearest known one is controller.listener.names"#
    );
}

#[test]
fn the_last_value_wins() {
    let loaded = attempt("num.partitions=bad\nnum.partitions=2\nnode.id=bad", &["node.id=5"]).unwrap();
    assert_eq!((loaded.config.num_partitions, loaded.config.node_id), (2, NodeId(5)));
    assert_eq!(loaded.warnings, ["line 2: num.partitions is also set on line 1; the last value wins"]);
}

#[test]
fn keys_that_do_nothing_are_named() {
    assert_eq!(
        warnings(
            "KAFKA_NODE_ID=2\nsegment.ms=5\nlog.dirs=~/data\nnum.io.threads=8\nqueued.max.requests=5
            zookeeper.connect=z:2181\nlistener.name.ssl.max.connections=4"
        ),
        [
            r#"line 1: unknown setting "KAFKA_NODE_ID" is ignored; the nearest known one is node.id"#,
            r#"line 2: unknown setting "segment.ms" is ignored; the nearest known one is log.roll.ms"#,
            r#"line 3: log.dirs is "~/data" (~ and variables are not expanded)"#,
            "no effect in this version, which lacks this limit or this kind of authentication: \
             listener.name.ssl.max.connections",
            "no effect outside Kafka's JVM implementation: num.io.threads, queued.max.requests",
            "no effect without ZooKeeper, or since Kafka 4: zookeeper.connect",
        ]
    );
}

#[test]
fn what_cannot_be_honoured_stops_start_up() {
    assert_refused(&[
        ("listener.name.ssl.ssl.client.aut=required", "the nearest known one is ssl.client.auth"),
        ("listener.name.x.plain.sasl.login.class=a.B", "asks for a Java plug-in"),
        ("authorizer.class.name=a.B", "StandardAuthorizer"),
        (
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=a",
            "needs its type",
        ),
        ("security.inter.broker.protocol=SSL", "brokers reach each other on SSL"),
        ("security.inter.broker.protocol=SSL\ninter.broker.listener.name=PLAINTEXT", "has another protocol"),
        ("create.topic.policy.class.name=a.B", "asks for a Java plug-in"),
        ("listener.name.x.principal.builder.class=a.B", "asks for a Java plug-in"),
        ("metric.reporters=org.apache.kafka.common.metrics.JmxReporter,a.B", "asks for a Java plug-in"),
        ("remote.log.storage.system.enable=true", "asks for tiered storage"),
    ]);
    let harmless = "authorizer.class.name=\nmetric.reporters=org.apache.kafka.common.metrics.JmxReporter
                    remote.log.storage.system.enable=False\nsecurity.inter.broker.protocol=PLAINTEXT";
    assert_eq!(warnings(harmless), [""; 0]);
}

#[test]
fn secrets_are_never_printed() {
    let text = "ssl.keystore.key=hunter2\nhunter2hunter2\nlistener.name.x.plain.sasl.jaas.config=hunter2
                listener.name.ssl.ssl.key.password=hunter2\nlisteners=SSL://:1";
    let loaded = attempt(text, &[]).unwrap();
    let shown = format!("{loaded:?} {:?}", loaded.config.describe_broker());
    assert!(loaded.warnings.len() == 2 && !shown.contains("hunter2"), "{shown}");
    let text = format!("{text}\ndelegation.token.secret.key=hunter2\nsasl.x=hunter2\nsasl.y=hunter2\\u1");
    let message = attempt(&text, &["ssl.key.password:hunter2=="]).unwrap_err();
    assert!(message.starts_with("4 problems") && !message.contains("hunter2"), "{message}");
    let warned = warnings("my.password=hunter2\nzookeeper.ssl.keystore.password=hunter2");
    assert!(warned.len() == 2 && !warned.concat().contains("hunter2"), "{warned:?}");
}

#[test]
fn advertised_addresses_line_up_with_listeners() {
    let c = config(
        "listeners=a://0.0.0.0:1,C://:2,B://[::1]:1,D://h:0,E://h:0\ncontroller.listener.names=c
        listener.security.protocol.map=A:PLAINTEXT,b:plaintext,C:PLAINTEXT,D:PLAINTEXT,E:PLAINTEXT,X:SSL
        advertised.listeners=D://far:7,C://far:2",
    );
    assert_eq!(shown(&c.listeners), ["A://0.0.0.0:1", "B://[::1]:1", "D://h:0", "E://h:0"]);
    assert_eq!(shown(&c.advertised), ["A://:1", "B://[::1]:1", "D://far:7", "E://h:0"]);
    assert_eq!(c.listeners[1].host, "::1");
}

#[test]
fn settings_that_disagree_are_refused() {
    assert_refused(&[
        ("listeners=localhost:9092", "must be NAME://host:port"),
        ("listeners=PLAINTEXT://:65536", "from 0 to 65535"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "names PLAINTEXT twice"),
        ("listeners=PLAINTEXT://:1,C://:1\ncontroller.listener.names=C", "cannot share port 1"),
        ("listeners=INSIDE://:1", "add INSIDE:PLAINTEXT to listener.security.protocol.map"),
        ("listeners=C://:1\ncontroller.listener.names=C", "must hold a listener for clients"),
        ("controller.listener.names=C", "C is not in listeners"),
        ("advertised.listeners=OUT://h:1", "OUT is not in listeners"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "clients cannot connect to 0.0.0.0"),
        ("inter.broker.listener.name=IN", "must name one of listeners"),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "must be NAME:PROTOCOL"),
        ("node.id=1\nbroker.id=2", "must equal node.id, 1"),
        ("log.dirs=a,./a/", r#"names "./a/" twice"#),
        ("log.dirs=", "must name a directory"),
        (r"log.dirs=C:\tmp", "control characters"),
        ("log.cleaner.min.compaction.lag.ms=5\nlog.cleaner.max.compaction.lag.ms=4", "must not be above"),
    ]);
}

#[test]
fn shards_and_memory_follow_the_machine() {
    let plan = |text| {
        let config = config(text);
        (config.shard_cpus, config.memory_budget)
    };
    assert_eq!(plan(""), (vec![0, 1, 2], 1 << 30));
    assert_eq!(plan("shard.count=7\nmemory.budget.bytes=234881024"), (vec![0, 1, 2, 3, 8, 0, 1], 224 << 20));
    assert_eq!(plan("shard.cpus=8, 1-2\nshard.count=1").0, [8, 1, 2]);
    assert_eq!(plan("shard.count=64").1, 2 << 30);
    assert_eq!(
        warnings("shard.count=4"),
        ["line 1: shard.count is 4, so shards will share CPUs: this process may use 3"]
    );
    assert_refused(&[
        ("shard.cpus=0-99999999999", "CPU 4 is not among those that this process may use: 0-3,8"),
        ("shard.cpus=0-2,1", "names CPU 1 twice"),
        ("shard.cpus=3-1", "as in 0-3,8"),
        ("shard.count=1025", "from 1 to 1024"),
        ("memory.budget.bytes=67108864", "must be at least 100663296"),
    ]);
}

#[test]
fn a_topic_lays_its_settings_over_the_brokers() {
    let broker = config(
        "log.roll.hours=2\nlog.roll.jitter.hours=1\nlog.roll.jitter.ms=9\nmessage.max.bytes=5\ncompression.type=lz4",
    );
    let overrides = map(&[
        ("compression.type", "uncompressed"),
        ("compression.gzip.level", "9"),
        ("compression.zstd.level", "-5"),
        ("cleanup.policy", "delete, compact"),
        ("retention.ms", "-1"),
        ("retention.bytes", "11"),
        ("delete.retention.ms", "12"),
        ("min.compaction.lag.ms", "13"),
        ("max.compaction.lag.ms", "14"),
        ("min.cleanable.dirty.ratio", "0.25"),
        ("message.timestamp.type", "LogAppendTime"),
        ("message.timestamp.before.max.ms", "1"),
        ("message.timestamp.after.max.ms", "2"),
        ("segment.bytes", "2000000"),
        ("segment.index.bytes", "40"),
        ("index.interval.bytes", "0"),
        ("min.insync.replicas", "2"),
        ("unclean.leader.election.enable", "TRUE"),
        ("flush.ms", "1"),
    ]);
    assert_eq!(broker.check_topic_overrides(&overrides), Ok(vec!["flush.ms"]));
    let expected = TopicConfig {
        retention_ms: None,
        retention_bytes: Some(11),
        delete_retention_ms: 12,
        min_compaction_lag_ms: 13,
        max_compaction_lag_ms: 14,
        min_dirty_ratio: 0.25,
        deletes: true,
        max_message_bytes: 5,
        compression: Some(Compression::None),
        gzip_level: 9,
        zstd_level: -5,
        log_append_time: true,
        timestamp_before_max_ms: 1,
        timestamp_after_max_ms: 2,
        compacted: true,
        segment_bytes: 2_000_000,
        segment_ms: 7_200_000,
        segment_jitter_ms: 9,
        segment_index_bytes: 40,
        index_interval_bytes: 0,
        min_insync_replicas: 2,
        unclean_election: true,
        ..TopicConfig::default()
    };
    assert_eq!(broker.topic_config(&overrides), expected);
    assert_eq!(broker.topic_config(&map(&[("compression.type", "junk")])).compression, Some(Compression::Lz4));
}

#[test]
fn bad_topic_overrides_are_explained() {
    let broker = config("log.cleaner.max.compaction.lag.ms=10");
    for (key, value, words) in [
        ("retention.ms", "soon", r#"retention.ms is "soon", but must be a whole number from -1"#),
        ("retension.ms", "1", "the nearest known one is retention.ms"),
        ("log.roll.hours", "1", "the nearest known one is segment.ms"),
        ("compression.gzip.level", "0", "-1 or a whole number from 1 to 9"),
        ("min.cleanable.dirty.ratio", "NaN", "a number from 0 to 1"),
        ("min.compaction.lag.ms", "11", "must not be above max.compaction.lag.ms, 10"),
        ("remote.storage.enable", "true", "tiered storage"),
        ("leader.replication.throttled.replicas", "0:1,2", "partition:broker"),
        ("leader.replication.throttled.replicas", &"0:1,".repeat(9000), "at most 32767"),
        ("cleanup.policy", &"delete,".repeat(40), "at most 256"),
    ] {
        let message = broker.check_topic_overrides(&map(&[(key, value)])).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn descriptions_say_where_each_value_comes_from() {
    let broker = config("log.retention.minutes=2\nnum.partitions=3");
    let find = |all: Vec<Described>, name| all.into_iter().find(|described| described.name == name).unwrap();
    let brief = |d: &Described| (d.value.clone(), d.source, d.kind, d.read_only);

    let own = find(broker.describe_topic(&map(&[("retention.ms", "99")])), "retention.ms");
    assert_eq!(brief(&own), (Some("99".into()), 1, 5, false));
    let chain: Vec<_> =
        own.synonyms.iter().map(|Synonym { name, value, source }| (*name, value.as_deref(), *source)).collect();
    assert_eq!(
        chain,
        [
            ("retention.ms", Some("99"), 1),
            ("log.retention.minutes", Some("2"), 4),
            ("log.retention.hours", Some("168"), 5)
        ]
    );

    let topic = |name| brief(&find(broker.describe_topic(&map(&[])), name));
    assert_eq!(topic("retention.ms"), (Some("120000".into()), 4, 5, false));
    assert_eq!(topic("cleanup.policy"), (Some("delete".into()), 5, 7, false));
    assert_eq!(find(config("log.retention.hours=-1").describe_topic(&map(&[])), "retention.ms").value.unwrap(), "-1");

    let node = |name| brief(&find(broker.describe_broker(), name));
    assert_eq!(node("num.partitions"), (Some("3".into()), 4, 3, true));
    assert_eq!(node("shard.count"), (Some("3".into()), 5, 3, true));
    assert_eq!(node("broker.rack"), (None, 5, 2, true));
    assert!(find(broker.describe_broker(), "delegation.token.secret.key").sensitive);
}

#[test]
fn what_is_described_can_be_written_back() {
    let broker = config("log.retention.hours=-5");
    let pairs = |all: Vec<Described>| all.into_iter().filter_map(|d| Some((d.name.into_owned(), d.value?)));
    let topic: BTreeMap<_, _> = pairs(broker.describe_topic(&map(&[]))).collect();
    broker.check_topic_overrides(&topic).unwrap();
    assert_eq!(
        (topic.len(), broker.topic_config(&topic)),
        (TABLE.topic.len(), TopicConfig { retention_ms: None, ..TopicConfig::default() })
    );

    let file: String = pairs(broker.describe_broker()).map(|(key, value)| format!("{key}={value}\n")).collect();
    assert!(pairs(config(&file).describe_broker()).eq(pairs(broker.describe_broker())));
}

#[test]
fn every_working_setting_is_explained_and_survives_its_extremes() {
    for setting in TABLE.broker.values().filter(|setting| setting.status == Status::Works) {
        assert!(!setting.meaning.is_empty(), "{}", setting.name);
        let Kind::Whole { min, max, .. } = setting.kind else { continue };
        for extreme in [min, max] {
            match attempt(&format!("shard.count=1\n{}={extreme}", setting.name), &[]) {
                Ok(loaded) => assert!(loaded.config.topic_config(&map(&[])).segment_ms > 0),
                Err(error) => {
                    let bound_by_another = ["below group.", "above group.", "above broker.heartbeat"];
                    assert!(bound_by_another.iter().any(|words| error.contains(words)), "{error}");
                }
            }
        }
    }
}

proptest! {
    #[test]
    fn any_text_gets_a_printable_verdict(
        key in proptest::sample::select(TABLE.broker.values().filter(|s| s.status == Status::Works).map(|s| s.name).collect::<Vec<_>>()),
        value in r"([-0-9,:@=/\[\]\\ u\n\x1b\u{202e}é]|PLAINTEXT://){0,12}",
    ) {
        let said = attempt(&format!("{key}={value}"), &[]).map_or_else(|error| error, |it| it.warnings.concat());
        assert!(!said.contains(['\x1b', '\u{202e}']), "{said:?}");
    }
}
