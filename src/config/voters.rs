//! The controllers that vote on metadata. A node that was meant to join others must never run alone instead, since
//! that would split the cluster's data.

use std::fmt;
use std::net::IpAddr;

use super::cluster::Roles;
use super::listeners::{Listeners, parse_address};
use super::machine::Machine;
use super::report::{Report, quote};
use super::values::Values;
use crate::types::NodeId;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VoterAddress {
    pub node: NodeId,
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl VoterAddress {
    fn parse(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        let (host, port) = parse_address(address)?;
        let node = NodeId(id.parse().ok().filter(|&id| id >= 0)?);
        Some(Self { node, host: host.to_owned(), port })
    }

    fn can_be_dialled(&self) -> bool {
        self.port != 0 && !self.host.is_empty() && !self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }

    fn shares_address_with(&self, other: &Self) -> bool {
        self.port == other.port && self.host.eq_ignore_ascii_case(&other.host)
    }
}

impl fmt::Display for VoterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node: NodeId(id), host, port } = self;
        if host.contains(':') { write!(f, "{id}@[{host}]:{port}") } else { write!(f, "{id}@{host}:{port}") }
    }
}

/// `None` if the voters cannot be used, or a setting that they depend on cannot, which has then been reported.
pub fn resolve(
    values: &Values,
    node: NodeId,
    roles: Roles,
    listeners: &Listeners,
    machine: &Machine,
    report: &mut Report,
) -> Option<Vec<VoterAddress>> {
    if !values.all_valid(&[VOTERS, BOOTSTRAP, "node.id", "broker.id"]) {
        return None;
    }
    if values.list(VOTERS).is_empty() {
        return alone(values, node, roles, listeners, machine, report).map(|voter| vec![voter]);
    }
    if values.text(BOOTSTRAP).is_some() {
        report.warn(values.origin(BOOTSTRAP), format!("{BOOTSTRAP} has no effect, since {VOTERS} is set"));
    }
    match parse(values).and_then(|voters| check(&voters, node, roles).map(|()| voters)) {
        Ok(voters) => {
            check_reachable(values, &voters, node, listeners, report);
            Some(voters)
        }
        Err(why) => {
            values.object(VOTERS, why, report);
            None
        }
    }
}

fn alone(
    values: &Values,
    node: NodeId,
    roles: Roles,
    listeners: &Listeners,
    machine: &Machine,
    report: &mut Report,
) -> Option<VoterAddress> {
    if !values.list(BOOTSTRAP).iter().all(|server| roles.controller && is_own_address(server, listeners, machine)) {
        let why = format!("may name only this node's controller listener; to form a cluster, set {VOTERS} instead");
        values.object(BOOTSTRAP, why, report);
        return None;
    }
    if !(roles.broker && roles.controller) {
        values.object("process.roles", format!("must be broker,controller unless {VOTERS} is set"), report);
        return None;
    }
    let port = listeners.controller.first().map_or(0, |listener| listener.port);
    Some(VoterAddress { node, host: "localhost".into(), port })
}

fn parse(values: &Values) -> Result<Vec<VoterAddress>, String> {
    let voter = |item| VoterAddress::parse(item).ok_or_else(|| format!("{} must be id@host:port", quote(item)));
    values.list(VOTERS).into_iter().map(voter).collect()
}

fn check(voters: &[VoterAddress], node: NodeId, roles: Roles) -> Result<(), String> {
    for (index, voter) in voters.iter().enumerate() {
        if voters[..index].iter().any(|earlier| earlier.node == voter.node) {
            return Err(format!("names node {} twice", voter.node.0));
        }
        // A sole voter never dials itself, and container images often write it as 1@:9093.
        if !voter.can_be_dialled() && (voters.len() > 1 || voter.node != node) {
            return Err(format!("no node can connect to {voter}; give a host and a port that they can reach"));
        }
        if let Some(earlier) = voters[..index].iter().find(|earlier| earlier.shares_address_with(voter)) {
            return Err(format!("nodes {} and {} cannot share an address", earlier.node.0, voter.node.0));
        }
    }
    match (roles.controller, voters.iter().any(|voter| voter.node == node)) {
        (true, false) => Err(format!("must name this node, {}, since process.roles has controller", node.0)),
        (false, true) => Err(format!("must not name this node, {}, since process.roles lacks controller", node.0)),
        _ => Ok(()),
    }
}

/// Other nodes must find a controller listener at the address that the list gives for this node.
fn check_reachable(values: &Values, voters: &[VoterAddress], node: NodeId, listeners: &Listeners, report: &mut Report) {
    let Some(own) = voters.iter().find(|voter| voter.node == node) else { return };
    if voters.len() > 1 && listeners.controller.iter().all(|listener| listener.port == 0) {
        let why = "the other voters need a controller listener here: \
                   put one with a fixed port in listeners, and its name in controller.listener.names";
        values.object(VOTERS, why, report);
    } else if !listeners.controller.is_empty() && !listeners.has_controller_port(own.port) {
        // Not an error, since a port may be forwarded.
        let message = format!("{VOTERS} names this node as {own}, but no controller listener has that port");
        report.warn(values.origin(VOTERS), message);
    }
}

/// Compares names as they are written, since a look-up could hang or answer differently at the next start.
fn is_own_address(address: &str, listeners: &Listeners, machine: &Machine) -> bool {
    let Some((host, port)) = parse_address(address) else { return false };
    let own_host = listeners.hosts().chain(["localhost", &machine.host_name]).any(|own| own.eq_ignore_ascii_case(host))
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    own_host && (listeners.controller.is_empty() || listeners.has_controller_port(port))
}
