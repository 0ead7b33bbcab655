//! The controllers that vote on metadata. A node that was meant to join others must never run alone instead, since
//! that would split the cluster's data.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use super::cluster::Roles;
use super::listeners::{Listeners, parse_address};
use super::machine::Machine;
use super::report::{Report, quote};
use super::values::Values;
use crate::types::NodeId;
use crate::types::codec::stored_fields;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const NEEDS_LISTENER: &str = "the other voters need a controller listener here: \
                              put one with a fixed port in listeners, and its name in controller.listener.names";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}
stored_fields!(Address { host, port });

impl From<(&str, u16)> for Address {
    fn from((host, port): (&str, u16)) -> Self {
        Self { host: host.to_ascii_lowercase(), port }
    }
}

impl Address {
    pub fn can_be_dialled(&self) -> bool {
        let is_wildcard = self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified());
        self.port != 0 && !self.host.is_empty() && !is_wildcard && parse_address(&self.to_string()).is_some()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VoterAddress {
    pub node: NodeId,
    pub address: Address,
}

impl VoterAddress {
    fn parse(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        Some(Self { node: NodeId(id.parse().ok().filter(|&id| id >= 0)?), address: parse_address(address)?.into() })
    }
}

impl fmt::Display for VoterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.node.0, self.address)
    }
}

/// The voters, or else the bootstrap servers. `None` if they cannot be used, or a setting that they depend on cannot,
/// which has then been reported.
pub fn resolve(
    values: &Values,
    node: NodeId,
    roles: Roles,
    listeners: &Listeners,
    machine: &Machine,
    report: &mut Report,
) -> Option<(Vec<VoterAddress>, Vec<Address>)> {
    if !values.all_valid(&[VOTERS, BOOTSTRAP, "node.id", "broker.id"]) {
        return None;
    }
    if values.list(VOTERS).is_empty() {
        let is_own = |server: &&str| roles.controller && is_own_address(server, listeners, machine);
        if values.list(BOOTSTRAP).iter().all(is_own) {
            if !(roles.broker && roles.controller) && values.list(BOOTSTRAP).is_empty() {
                let why = format!("must be broker,controller unless {VOTERS} or {BOOTSTRAP} is set");
                values.object("process.roles", why, report);
                return None;
            }
            let port = listeners.controller.first().map_or(0, |listener| listener.port);
            return Some((vec![VoterAddress { node, address: ("localhost", port).into() }], Vec::new()));
        }
        return Some((Vec::new(), values.accept(BOOTSTRAP, parse_bootstrap(values, roles, listeners), report)?));
    }
    if values.text(BOOTSTRAP).is_some() {
        report.warn(values.origin(BOOTSTRAP), format!("{BOOTSTRAP} has no effect, since {VOTERS} is set"));
    }
    let voters = values.accept(VOTERS, parse(values), report)?;
    values.accept(VOTERS, check(&voters, node, roles), report)?;
    check_reachable(values, &voters, node, listeners, report);
    Some((voters, Vec::new()))
}

/// Where other nodes reach this node's controller, if they can.
pub fn own_address(values: &Values, node: NodeId, listeners: &Listeners, machine: &Machine) -> Option<Address> {
    let advertised = listeners.controller_as_advertised()?;
    let host = if advertised.host.is_empty() { &machine.host_name } else { &advertised.host };
    let listed = parse(values).into_iter().flatten().find(|voter| voter.node == node).map(|voter| voter.address);
    listed.into_iter().chain([(host.as_str(), advertised.port).into()]).find(Address::can_be_dialled)
}

fn parse_bootstrap(values: &Values, roles: Roles, listeners: &Listeners) -> Result<Vec<Address>, String> {
    if roles.controller && listeners.controller.iter().all(|listener| listener.port == 0) {
        return Err(NEEDS_LISTENER.to_owned());
    }
    let server = |item| {
        let address = parse_address(item).map(Address::from).filter(Address::can_be_dialled);
        address.ok_or_else(|| format!("{} must be host:port of a controller listener", quote(item)))
    };
    let servers: BTreeSet<_> = values.list(BOOTSTRAP).into_iter().map(server).collect::<Result<_, _>>()?;
    Ok(servers.into_iter().collect())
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
        if !voter.address.can_be_dialled() && (voters.len() > 1 || voter.node != node) {
            return Err(format!("no node can connect to {voter}; give a host and a port that they can reach"));
        }
        if let Some(earlier) = voters[..index].iter().find(|earlier| earlier.address == voter.address) {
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
        values.object(VOTERS, NEEDS_LISTENER, report);
    } else if !listeners.controller.is_empty() && !listeners.has_controller_port(own.address.port) {
        // Not an error, since a port may be forwarded.
        let message = format!("{VOTERS} names this node as {own}, but no controller listener has that port");
        report.warn(values.origin(VOTERS), message);
    }
}

/// Compares names as they are written, since a look-up could hang or answer differently at the next start.
fn is_own_address(address: &str, listeners: &Listeners, machine: &Machine) -> bool {
    let Some((host, port)) = parse_address(address) else { return false };
    let loopback = |host: &str| host.parse::<IpAddr>().ok().filter(IpAddr::is_loopback);
    // Controllers on one machine may share a port, each on its own loopback address.
    let bound = listeners.controller.iter().find(|own| own.port == port).and_then(|own| loopback(&own.host));
    if let Some((bound, named)) = bound.zip(loopback(host)) {
        return bound == named;
    }
    let own_host = listeners.hosts().chain(["localhost", &machine.host_name]).any(|own| own.eq_ignore_ascii_case(host))
        || loopback(host).is_some();
    own_host && (listeners.controller.is_empty() || listeners.has_controller_port(port))
}
