use super::*;

const TRIO: &str = "controller.quorum.voters=1@a:2,2@b:2,3@[::1]:2\ncontroller.listener.names=C";

fn voters(config: &BrokerConfig) -> Vec<String> {
    config.cluster.voters.iter().map(VoterAddress::to_string).collect()
}

#[test]
fn a_node_without_voters_is_a_quorum_of_one_with_kafkas_timeouts() {
    let BrokerConfig { cluster, .. } = BrokerConfig::for_test(&[("node.id", "4")]);
    assert!(cluster.is_broker && cluster.is_controller && cluster.controller_listeners.is_empty());
    assert_eq!(cluster.voters.iter().map(|voter| voter.node).collect::<Vec<_>>(), [NodeId(4)]);
    assert_eq!(cluster.peer_listener, "PLAINTEXT");
    assert_eq!(timeouts_ms(&cluster), [2000, 9000, 60_000, 1000, 2000, 30_000]);
    assert_eq!(cluster.leader_rebalance_interval, Some(Duration::from_secs(300)));
    assert!(cluster.controlled_shutdown && !cluster.reads_by_rack);
}

fn timeouts_ms(c: &ClusterConfig) -> [u128; 6] {
    [
        c.heartbeat_interval,
        c.session_timeout,
        c.registration_timeout,
        c.election_timeout,
        c.fetch_timeout,
        c.replica_lag_time,
    ]
    .map(|time| time.as_millis())
}

#[test]
fn each_field_follows_its_key() {
    let Loaded { config: broker, warnings } = attempt(
        "broker.heartbeat.interval.ms=1\nbroker.session.timeout.ms=2\ninitial.broker.registration.timeout.ms=3
        controller.quorum.election.timeout.ms=4\ncontroller.quorum.fetch.timeout.ms=5\nreplica.lag.time.max.ms=6
        leader.imbalance.check.interval.seconds=7\ncontrolled.shutdown.enable=false\nmin.insync.replicas=2
        replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
        unclean.leader.election.enable=true",
        &[],
    )
    .unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(timeouts_ms(&broker.cluster), [1, 2, 3, 4, 5, 6]);
    assert_eq!(broker.cluster.leader_rebalance_interval, Some(Duration::from_secs(7)));
    assert!(!broker.cluster.controlled_shutdown && broker.cluster.reads_by_rack);
    let topic = broker.topic_config(&map(&[]));
    assert_eq!((topic.min_insync_replicas, topic.unclean_election), (2, true));

    let other = config(
        "auto.leader.rebalance.enable=false\nreplica.selector.class=org.apache.kafka.common.replica.LeaderSelector",
    );
    assert_eq!((other.cluster.leader_rebalance_interval, other.cluster.reads_by_rack), (None, false));
}

#[test]
fn a_node_has_the_listeners_of_its_roles() {
    let parts = |text: &str| {
        let Loaded { config, warnings } = attempt(&format!("{TRIO}\n{text}"), &[]).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(voters(&config), ["1@a:2", "2@b:2", "3@[::1]:2"]);
        let BrokerConfig { cluster, listeners, advertised, .. } = config;
        let listeners = [listeners, advertised, cluster.controller_listeners].map(|some| shown(&some).join(","));
        (cluster.is_broker, cluster.is_controller, listeners.join(" | "))
    };
    assert_eq!(
        parts("listeners=PLAINTEXT://a:1,C://:2\ndefault.replication.factor=3"),
        (true, true, "PLAINTEXT://a:1 | PLAINTEXT://a:1 | C://:2".into())
    );
    assert_eq!(
        parts("process.roles=broker\nnode.id=4\ndefault.replication.factor=3"),
        (true, false, "PLAINTEXT://:9092 | PLAINTEXT://:9092 | ".into())
    );
    assert_eq!(
        parts(
            "process.roles=controller\nlisteners=C://:7\nadvertised.listeners=C://a:2\ninter.broker.listener.name=IN"
        ),
        (false, true, " |  | C://:7".into())
    );
}

#[test]
fn only_a_sole_voter_may_leave_the_inter_broker_listener_unnamed() {
    let custom =
        "listeners=OUT://:1,IN://:3,C://:2\nlistener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT,C:PLAINTEXT";
    assert_eq!(config(&format!("{custom}\ncontroller.listener.names=C")).cluster.peer_listener, "OUT");
    assert_eq!(config(&format!("{custom}\n{TRIO}\ninter.broker.listener.name=in")).cluster.peer_listener, "IN");
    assert_refused(&[
        (&format!("{custom}\n{TRIO}"), "name another in inter.broker.listener.name"),
        (&format!("{custom}\n{TRIO}\ninter.broker.listener.name=C"), "must name one of listeners"),
    ]);
}

#[test]
fn voters_that_cannot_form_a_quorum_are_refused() {
    assert_eq!(voters(&config("node.id=4\ncontroller.quorum.voters=4@:1")), ["4@:1"]);
    assert_refused(&[
        ("controller.quorum.voters=h:1", r#""h:1" must be id@host:port"#),
        ("controller.quorum.voters=1@h:1,-2@i:1", "must be id@host:port"),
        ("controller.quorum.voters=1@h:1,1@i:1", "names node 1 twice"),
        ("controller.quorum.voters=1@h:1,2@H:1", "nodes 1 and 2 cannot share an address"),
        ("controller.quorum.voters=1@0.0.0.0:1,2@i:1", "no node can connect to 1@0.0.0.0:1"),
        ("controller.quorum.voters=1@h:1,2@i:0", "no node can connect to 2@i:0"),
        ("process.roles=broker\ncontroller.quorum.voters=2@:1", "no node can connect to 2@:1"),
        ("controller.quorum.voters=2@h:1", "must name this node, 1"),
        ("process.roles=broker\ncontroller.quorum.voters=1@h:1", "must not name this node, 1"),
        ("controller.quorum.voters=1@h:1,2@i:1", "the other voters need a controller listener"),
        (&format!("{TRIO}\nlisteners=PLAINTEXT://:1,C://:0"), "with a fixed port"),
        ("node.id=two\ncontroller.quorum.voters=2@h:1", "node.id"),
    ]);
}

#[test]
fn roles_and_timeouts_that_cannot_work_are_refused() {
    let broker = format!("{TRIO}\nprocess.roles=broker\nnode.id=4");
    assert_refused(&[
        ("process.roles=", "must be broker, controller or broker,controller"),
        ("process.roles=broker,broker", "must be broker, controller or broker,controller"),
        ("process.roles=witness\ncontroller.quorum.voters=2@h:1", "list of broker, controller"),
        ("process.roles=broker", "unless controller.quorum.voters or"),
        (&format!("{broker}\nlisteners=PLAINTEXT://:1,C://:2"), "process.roles lacks controller"),
        (&format!("{broker}\nlistener.security.protocol.map=PLAINTEXT:PLAINTEXT"), "C has no protocol"),
        (&format!("{TRIO}\nprocess.roles=controller\nlisteners=PLAINTEXT://:1,C://:2"), "process.roles lacks broker"),
        ("process.roles=controller\nlisteners=\ncontroller.quorum.voters=1@h:1", "must hold a listener that is in"),
        ("broker.session.timeout.ms=2000", "must be above broker.heartbeat.interval.ms, 2000"),
        ("replica.selector.class=com.example.Nearest", "RackAwareReplicaSelector"),
    ]);
}

#[test]
fn only_a_node_that_is_its_own_sole_bootstrap_server_runs_alone() {
    let servers = "listeners=PLAINTEXT://:1,C://:2\nadvertised.listeners=PLAINTEXT://kafka:1
                   controller.listener.names=C\ncontroller.quorum.bootstrap.servers";
    for own in ["localhost:2", "[::1]:2", "box:2", "kafka:2"] {
        assert_eq!(voters(&config(&format!("{servers}={own}"))), ["1@localhost:2"]);
    }
    for (others, count) in [("other:2", 1), ("localhost:2, localhost:3,LOCALHOST:3", 2)] {
        let cluster = config(&format!("{servers}={others}")).cluster;
        assert_eq!((cluster.voters.len(), cluster.bootstrap.len()), (0, count));
        assert_eq!(cluster.own_address.unwrap().to_string(), "box:2");
    }
    assert_refused(&[
        (&format!("{servers}=2@other:2"), "must be host:port"),
        ("controller.quorum.bootstrap.servers=other:2", "need a controller listener here"),
    ]);
}

#[test]
fn a_controller_on_another_loopback_address_is_not_this_node() {
    let servers = "listeners=PLAINTEXT://127.0.0.1:1,C://127.0.0.4:2
                   controller.listener.names=C\ncontroller.quorum.bootstrap.servers";
    assert_eq!(config(&format!("{servers}=127.0.0.4:2")).cluster.voters.len(), 1);
    let cluster = config(&format!("{servers}=127.0.0.1:2")).cluster;
    assert_eq!((cluster.voters.len(), cluster.bootstrap.len()), (0, 1));
}

#[test]
fn doubtful_cluster_settings_draw_warnings() {
    assert_eq!(
        warnings(&format!(
            "{TRIO}\nlisteners=PLAINTEXT://:1,C://:9\ncontroller.quorum.bootstrap.servers=a:2
            inter.broker.listener.name=PLAINTEXT\nsecurity.inter.broker.protocol=PLAINTEXT\nnum.replica.fetchers=4"
        )),
        [
            "line 1: controller.quorum.voters names this node as 1@a:2, but no controller listener has that port",
            "line 4: controller.quorum.bootstrap.servers has no effect, since controller.quorum.voters is set",
            "line 6: security.inter.broker.protocol has no effect, since inter.broker.listener.name is set",
            "no effect because leaders stream batches to their followers: num.replica.fetchers",
        ]
    );
    assert!(warnings("default.replication.factor=3")[0].contains("a single node cannot create topics"));
}
