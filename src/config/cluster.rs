//! This node's place in the cluster: its id, its roles, and how it reaches and times the other nodes.

use std::time::Duration;

use super::listeners::{Listener, Listeners};
use super::machine::Machine;
use super::report::{Origin, Report};
use super::security_scope::Protocol;
use super::table::RACK_AWARE_SELECTOR;
use super::values::Values;
use super::voters::{self, Address, VoterAddress};
use crate::types::{Level, NodeId};

const ROLES: &str = "process.roles";
const PEER_LISTENER: &str = "inter.broker.listener.name";
const PEER_PROTOCOL: &str = "security.inter.broker.protocol";
const MAX_LEVEL: &str = "bobbin.version.max";
const HEARTBEAT: &str = "broker.heartbeat.interval.ms";
const SESSION: &str = "broker.session.timeout.ms";

const SNAPSHOT_SLACK_BYTES: u64 = 1 << 20;
/// As good as for ever, and safe to add to a clock's reading.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub is_broker: bool,
    pub is_controller: bool,
    /// As configured, or else this node alone. The quorum may have others by now.
    pub voters: Vec<VoterAddress>,
    /// Empty exactly when `voters` is not.
    pub bootstrap: Vec<Address>,
    /// Of this node's controller, if other nodes can reach it.
    pub own_address: Option<Address>,
    pub joins_voters: bool,
    pub max_level: Level,
    /// To bind. A sole voter may have none, and then no node can join it.
    pub controller_listeners: Vec<Listener>,
    /// The name of the listener on which brokers reach each other.
    pub peer_listener: String,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub registration_timeout: Duration,
    pub election_timeout: Duration,
    pub fetch_timeout: Duration,
    /// The metadata log is replaced by a snapshot once it is this many bytes larger than the last one.
    pub snapshot_slack: u64,
    pub controlled_shutdown: bool,
    /// `None` leaves preferred leaders to be elected on request.
    pub leader_rebalance_interval: Option<Duration>,
    pub replica_lag_time: Duration,
    pub slow_sync: Option<Duration>,
    /// Whether a consumer is sent to a replica in its own rack.
    pub reads_by_rack: bool,
}

impl ClusterConfig {
    /// `place` is `None` if the roles or the listeners cannot be read, which has then been reported.
    pub(super) fn new(
        values: &Values,
        node: NodeId,
        place: Option<(Roles, &Listeners)>,
        machine: &Machine,
        report: &mut Report,
    ) -> Self {
        let time = |key, unit: fn(u64) -> Duration| unit(values.get(key)).min(LONGEST_WAIT);
        let millis = |key| time(key, Duration::from_millis);
        let rebalances = values.get::<bool>("auto.leader.rebalance.enable");
        let peer_listener = values.text(PEER_LISTENER).or(values.text(PEER_PROTOCOL)).unwrap_or_default();
        let mut config = Self {
            is_broker: place.is_some_and(|(roles, _)| roles.broker),
            is_controller: place.is_some_and(|(roles, _)| roles.controller),
            voters: Vec::new(),
            bootstrap: Vec::new(),
            own_address: None,
            joins_voters: values.get("controller.quorum.auto.join.enable"),
            max_level: Level::numbered(values.get(MAX_LEVEL)).unwrap_or(Level::LATEST),
            controller_listeners: place.map(|(_, listeners)| listeners.controller.clone()).unwrap_or_default(),
            peer_listener: peer_listener.to_ascii_uppercase(),
            heartbeat_interval: millis(HEARTBEAT),
            session_timeout: millis(SESSION),
            registration_timeout: millis("initial.broker.registration.timeout.ms"),
            election_timeout: millis("controller.quorum.election.timeout.ms"),
            fetch_timeout: millis("controller.quorum.fetch.timeout.ms"),
            snapshot_slack: SNAPSHOT_SLACK_BYTES,
            controlled_shutdown: values.get("controlled.shutdown.enable"),
            leader_rebalance_interval: rebalances
                .then(|| time("leader.imbalance.check.interval.seconds", Duration::from_secs)),
            replica_lag_time: millis("replica.lag.time.max.ms"),
            slow_sync: Some(millis("replica.slow.sync.ms")).filter(|time| !time.is_zero()),
            reads_by_rack: values.text("replica.selector.class") == Some(RACK_AWARE_SELECTOR),
        };
        if let Some((roles, listeners)) = place
            && let Some((voters, bootstrap)) = voters::resolve(values, node, roles, listeners, machine, report)
        {
            config.own_address = voters::own_address(values, node, listeners, machine);
            (config.voters, config.bootstrap) = (voters, bootstrap);
            config.settle_peer_listener(values, listeners, report);
        }
        if !values.all_valid(&[MAX_LEVEL]) {
            let way_out = "this release writes no level below 3. If bobbin.version.max held the cluster lower, take \
                           it out, stop all nodes and start them on this release, which raises the cluster to 3";
            report.slip(Origin::Default, way_out.to_owned());
        }
        if config.session_timeout <= config.heartbeat_interval && values.all_valid(&[SESSION, HEARTBEAT]) {
            let interval = config.heartbeat_interval.as_millis();
            let why = format!("must be above {HEARTBEAT}, {interval}, or healthy brokers would be fenced");
            values.object(SESSION, why, report);
        }
        config
    }

    /// Whether no other node can ever join this one.
    pub(super) fn is_closed(&self) -> bool {
        self.is_controller && self.controller_listeners.is_empty()
    }

    fn settle_peer_listener(&mut self, values: &Values, all: &Listeners, report: &mut Report) {
        let is_named = values.text(PEER_LISTENER).is_some();
        let (wanted, listeners) = (values.given(PEER_PROTOCOL).and_then(Protocol::parse), &all.broker);
        if wanted.is_some_and(|wanted| wanted != all.protocol(&self.peer_listener)) {
            let why = format!("listener {} has another protocol, or none", self.peer_listener);
            values.object(PEER_PROTOCOL, why, report);
        } else if is_named && wanted.is_some() {
            let message = format!("{PEER_PROTOCOL} has no effect, since {PEER_LISTENER} is set");
            report.warn(values.origin(PEER_PROTOCOL), message);
        }
        let Some(first) = listeners.first() else { return };
        if listeners.iter().any(|listener| listener.name == self.peer_listener) {
            return;
        }
        let is_sole_voter = self.is_controller && self.voters.len() == 1;
        if is_named {
            values.object(PEER_LISTENER, "must name one of listeners that is not in controller.listener.names", report);
        } else if is_sole_voter && wanted.is_none_or(|it| it == all.protocol(&first.name)) {
            // Most likely a node on its own, which need not be told how to reach others.
            self.peer_listener = first.name.clone();
        } else {
            let name = &self.peer_listener;
            let why = format!("brokers reach each other on {name}; add it, or name another in {PEER_LISTENER}");
            values.object("listeners", why, report);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

impl Roles {
    pub fn resolve(values: &Values, report: &mut Report) -> Option<Self> {
        let named = values.list(ROLES);
        let roles = Self { broker: named.contains(&"broker"), controller: named.contains(&"controller") };
        if named.is_empty() || named.len() > usize::from(roles.broker) + usize::from(roles.controller) {
            values.object(ROLES, "must be broker, controller or broker,controller", report);
            return None;
        }
        values.all_valid(&[ROLES]).then_some(roles)
    }
}

pub fn node_id(values: &mut Values, report: &mut Report) -> NodeId {
    let older = values.optional::<u32>("broker.id");
    if let Some(id) = older {
        values.derive("node.id", id);
    }
    let id = values.get("node.id");
    if older.is_some_and(|older| i64::from(older) != i64::from(id)) {
        values.object("broker.id", format!("must equal node.id, {id}"), report);
    }
    values.derive("broker.id", id);
    NodeId(id)
}
