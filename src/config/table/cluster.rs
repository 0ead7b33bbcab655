//! Settings that make nodes a cluster, and take effect.

use super::MINUTE;
use crate::config::kind::Kind;
use crate::config::setting::{Setting, flag, int, list, long, of, short, text};
use crate::types::Level;

pub const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";

pub fn rows() -> Vec<Setting> {
    [quorum(), brokers(), replicas()].concat()
}

fn quorum() -> Vec<Setting> {
    let [oldest, latest] = [Level::OLDEST, Level::LATEST].map(|level| i64::from(level.number()));
    vec![
        of(Kind::ListOf(&["broker", "controller"]), "process.roles", "broker,controller")
            .means("A broker holds partitions and serves clients. A controller votes on metadata."),
        list("controller.quorum.voters", "").means(
            "The voters, as id@host:port of each one's controller listener. The same on all nodes. \
             With no voters or bootstrap servers, this node is the only one.",
        ),
        list("controller.quorum.bootstrap.servers", "").means(
            "Controllers, as host:port, through which the quorum is found. If all are new, they found it together.",
        ),
        flag("controller.quorum.auto.join.enable", false)
            .means("Whether this controller becomes a voter by itself, unless an operator has removed it."),
        list("controller.listener.names", None).means("The listeners on which a controller serves other nodes."),
        int("controller.quorum.election.timeout.ms", 1000, 1..)
            .means("About how long a voter waits for an election to end before it starts another."),
        int("controller.quorum.fetch.timeout.ms", 2000, 1..)
            .means("How long the quorum's leader may be silent before the other voters replace it."),
        short("bobbin.version.max", latest, oldest..=latest)
            .means("The newest feature level that this node supports. A cluster that it starts begins no higher."),
    ]
}

fn brokers() -> Vec<Setting> {
    vec![
        int("broker.heartbeat.interval.ms", 2000, 1..).means("How often a broker reports to the controller."),
        int("broker.session.timeout.ms", 9000, 1..)
            .means("How long a broker may be silent before the controller fences it. Above the heartbeat interval."),
        int("initial.broker.registration.timeout.ms", MINUTE, 1..)
            .means("How long a starting broker tries to register before it exits."),
        flag("controlled.shutdown.enable", true)
            .means("Whether a broker that is told to stop first hands its partitions to other leaders."),
        text("inter.broker.listener.name", None)
            .means("The listener on which brokers copy partitions. The same on all brokers. Unset, PLAINTEXT."),
    ]
}

fn replicas() -> Vec<Setting> {
    vec![
        int("min.insync.replicas", 1, 1..).topic("min.insync.replicas").means(
            "With fewer replicas in sync, writes with acks=all are refused and others stay hidden from consumers. \
             Capped at the partition's number of replicas.",
        ),
        flag("unclean.leader.election.enable", false)
            .topic("unclean.leader.election.enable")
            .means("Whether a replica that may lack acknowledged records is elected when no other can be."),
        long("replica.lag.time.max.ms", 30_000, 1..)
            .means("How long a follower may stay behind its leader before it leaves the in-sync replicas."),
        int("replica.slow.sync.ms", 0, 0..).means(
            "A follower that keeps syncing this much later than its leader leaves the in-sync replicas, if \
             min.insync.replicas allows. 0 turns that off.",
        ),
        flag("auto.leader.rebalance.enable", true)
            .means("Whether partitions return by themselves to their preferred leaders, the first of their replicas."),
        long("leader.imbalance.check.interval.seconds", 300, 1..).means("How often preferred leaders are restored."),
        // Any other class is a Java plug-in.
        of(Kind::OneOf(&[LEADER_SELECTOR, RACK_AWARE_SELECTOR]), "replica.selector.class", None).means(
            "With RackAwareReplicaSelector, a consumer reads from an in-sync replica whose broker.rack is its \
             client.rack. Otherwise it reads from the leader.",
        ),
    ]
}
