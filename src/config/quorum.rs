//! This node's place in the cluster. It must be the only one: a node that was meant to join others and ran alone
//! instead would split the cluster's data.

use std::net::IpAddr;

use super::listeners::{Listeners, parse_address};
use super::machine::Machine;
use super::report::Report;
use super::values::Values;
use crate::types::NodeId;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const ALONE: &str = "this version runs as a single node";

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

pub fn check_alone(
    values: &Values,
    node: NodeId,
    listeners: Option<&Listeners>,
    machine: &Machine,
    report: &mut Report,
) {
    let roles = values.list("process.roles");
    if !(roles.contains(&"broker") && roles.contains(&"controller")) {
        values.object("process.roles", format!("must be broker,controller: {ALONE}"), report);
    }
    if values.text(VOTERS).is_some() {
        check_voters(values, node, report);
    } else if let Some(listeners) = listeners {
        let is_self = |server: &&str| is_own_address(server, listeners, machine);
        if !values.list(BOOTSTRAP).iter().all(is_self) {
            values.object(
                BOOTSTRAP,
                format!("must be unset or name only this node's controller listener: {ALONE}"),
                report,
            );
        }
    }
}

fn check_voters(values: &Values, NodeId(node): NodeId, report: &mut Report) {
    let id_of = |voter: &str| {
        let (id, address) = voter.split_once('@')?;
        parse_address(address).and(id.parse::<i32>().ok())
    };
    match values.list(VOTERS).into_iter().map(id_of).collect::<Option<Vec<_>>>() {
        None => values.object(VOTERS, "each voter must be id@host:port", report),
        Some(ids) if ids != [node] && values.all_valid(&["node.id", "broker.id"]) => {
            values.object(VOTERS, format!("must name only this node, {node}: {ALONE}"), report);
        }
        Some(_) => {}
    }
}

/// Compares names as they are written, since a look-up could hang or answer differently at the next start.
fn is_own_address(address: &str, listeners: &Listeners, machine: &Machine) -> bool {
    let Some((host, port)) = parse_address(address) else { return false };
    let Listeners { broker, advertised, controller } = listeners;
    let listed = broker.iter().chain(advertised).chain(controller).map(|listener| listener.host.as_str());
    let own_host = listed.chain(["localhost", &machine.host_name]).any(|own| own.eq_ignore_ascii_case(host))
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    own_host && (controller.is_empty() || controller.iter().any(|listener| listener.port == port))
}
