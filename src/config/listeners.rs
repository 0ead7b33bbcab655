//! Where the node listens, and where it tells clients to connect.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::cluster::Roles;
use super::report::{Report, escape, quote};
use super::security_scope::Protocol;
use super::values::Values;

const BOUND: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const CONTROLLERS: &str = "controller.listener.names";
const PROTOCOLS: &str = "listener.security.protocol.map";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// Empty for every interface. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl Listener {
    fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let (host, port) = parse_address(address)?;
        is_name(name).then(|| Self { name: name.to_ascii_uppercase(), host: host.to_owned(), port })
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// As in Kafka, only an IPv4 and an IPv6 address may share a port.
    fn clashes_with(&self, other: &Self) -> bool {
        let families_differ = self.ip().zip(other.ip()).is_some_and(|(a, b)| a.is_ipv4() != b.is_ipv4());
        self.port != 0 && self.port == other.port && !families_differ
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, host, port } = self;
        if host.contains(':') { write!(f, "{name}://[{host}]:{port}") } else { write!(f, "{name}://{host}:{port}") }
    }
}

/// Splits `host:port`. The host may be empty.
pub fn parse_address(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let (address, zone) = bare.split_once('%').unwrap_or((bare, "0"));
    let is_ipv6 = address.parse::<Ipv6Addr>().is_ok() && is_name(zone);
    (is_ipv6 || host.is_empty() || is_name(host)).then_some((bare, port.parse().ok()?))
}

fn is_name(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[derive(Default)]
pub struct Listeners {
    pub broker: Vec<Listener>,
    pub advertised: Vec<Listener>,
    pub controller: Vec<Listener>,
    controller_advertised: Vec<Listener>,
    /// The name of the listener on which this node reaches controllers.
    pub dialled_controller: Option<String>,
    protocols: BTreeMap<String, Protocol>,
}

impl Listeners {
    /// `None` if one of the settings cannot be read, which has then been reported.
    pub fn resolve(values: &Values, roles: Option<Roles>, report: &mut Report) -> Option<Self> {
        let [bound, advertised] = [BOUND, ADVERTISED].map(|key| values.accept(key, parse_list(values, key), report));
        let protocols = values.accept(PROTOCOLS, parse_protocols(values), report);
        let (bound, advertised, mut protocols) = (bound?, advertised?, protocols?);
        if !values.all_valid(&[BOUND, ADVERTISED, CONTROLLERS, PROTOCOLS]) {
            return None;
        }

        let controllers: Vec<_> = values.list(CONTROLLERS).iter().map(|name| name.to_ascii_uppercase()).collect();
        if values.given(PROTOCOLS).is_none() {
            for name in &controllers {
                protocols.entry(name.clone()).or_default();
            }
        }
        check_bound(values, &bound, &protocols, report);
        check_advertised(values, &bound, &advertised, report);

        let (controller, broker): (Vec<_>, Vec<_>) = bound.into_iter().partition(|l| controllers.contains(&l.name));
        let listeners = Self {
            controller_advertised: advertised.iter().filter(|l| controllers.contains(&l.name)).cloned().collect(),
            advertised: broker.iter().map(|listener| advertised_for(listener, &advertised)).collect(),
            broker,
            controller,
            dialled_controller: controllers.first().cloned(),
            protocols: protocols.clone(),
        };
        let roles = roles?;
        // Further names may belong to other nodes, while a cluster moves from one listener to another.
        let dialled = controllers.first();
        if let Err((key, why)) = listeners.suit(roles, dialled) {
            values.object(key, why, report);
            return None;
        }
        if let Some(why) = dialled.filter(|_| !roles.controller).and_then(|name| protocol_problem(name, &protocols)) {
            values.object(CONTROLLERS, why, report);
        }
        Some(listeners)
    }

    /// Each role has its own listeners, and a node has only those of its roles. An error names the setting to blame.
    fn suit(&self, roles: Roles, dialled: Option<&String>) -> Result<(), (&'static str, String)> {
        let unbound = dialled.filter(|&name| self.controller.iter().all(|listener| listener.name != *name));
        if let Some(name) = unbound.filter(|_| roles.controller) {
            return Err((CONTROLLERS, format!("{} is not in listeners", escape(name))));
        }
        let why = match (self.broker.first(), self.controller.first()) {
            (None, _) if roles.broker => format!("must hold a listener for clients, one not in {CONTROLLERS}"),
            (Some(Listener { name, .. }), _) if !roles.broker => {
                format!("{name} is not in {CONTROLLERS}, and process.roles lacks broker")
            }
            (_, None) if !roles.broker => format!("must hold a listener that is in {CONTROLLERS}"),
            (_, Some(Listener { name, .. })) if !roles.controller => {
                format!("{name} is in {CONTROLLERS}, and process.roles lacks controller")
            }
            _ => return Ok(()),
        };
        Err((BOUND, why))
    }

    pub fn controller_as_advertised(&self) -> Option<Listener> {
        self.controller.first().map(|listener| advertised_for(listener, &self.controller_advertised))
    }

    /// A name without one has been reported.
    pub fn protocol(&self, name: &str) -> Protocol {
        self.protocols.get(name).copied().unwrap_or_default()
    }

    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        let all = [&self.broker, &self.advertised, &self.controller, &self.controller_advertised];
        all.into_iter().flatten().map(|listener| listener.host.as_str())
    }

    pub fn has_controller_port(&self, port: u16) -> bool {
        self.controller.iter().chain(&self.controller_advertised).any(|listener| listener.port == port)
    }
}

fn advertised_for(listener: &Listener, advertised: &[Listener]) -> Listener {
    match advertised.iter().find(|other| other.name == listener.name) {
        Some(given) => given.clone(),
        None if listener.is_wildcard() => Listener { host: String::new(), ..listener.clone() },
        None => listener.clone(),
    }
}

fn parse_list(values: &Values, key: &str) -> Result<Vec<Listener>, String> {
    let mut listeners = Vec::<Listener>::new();
    for item in values.list(key) {
        let malformed = || format!("{} must be NAME://host:port, with a port from 0 to 65535", quote(item));
        let new = Listener::parse(item).ok_or_else(malformed)?;
        if listeners.iter().any(|old| old.name == new.name) {
            return Err(format!("names {} twice", new.name));
        }
        listeners.push(new);
    }
    Ok(listeners)
}

fn parse_protocols(values: &Values) -> Result<BTreeMap<String, Protocol>, String> {
    let mut protocols = BTreeMap::new();
    for item in values.list(PROTOCOLS) {
        let malformed =
            || format!("{} must be NAME:PROTOCOL, with one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL", quote(item));
        let (name, protocol) = item.split_once(':').filter(|(name, _)| is_name(name.trim())).ok_or_else(malformed)?;
        let (name, protocol) = (name.trim().to_ascii_uppercase(), Protocol::parse(protocol).ok_or_else(malformed)?);
        if protocols.insert(name.clone(), protocol).is_some_and(|earlier| earlier != protocol) {
            return Err(format!("gives {name} two protocols"));
        }
    }
    Ok(protocols)
}

fn check_bound(values: &Values, bound: &[Listener], protocols: &BTreeMap<String, Protocol>, report: &mut Report) {
    for (index, listener @ Listener { name, port, .. }) in bound.iter().enumerate() {
        if let Some(why) = protocol_problem(name, protocols) {
            values.object(BOUND, why, report);
        }
        if let Some(earlier) = bound[..index].iter().find(|earlier| earlier.clashes_with(listener)) {
            values.object(BOUND, format!("{} and {name} cannot share port {port}", earlier.name), report);
        }
    }
}

fn protocol_problem(name: &str, protocols: &BTreeMap<String, Protocol>) -> Option<String> {
    let shown = escape(name);
    (!protocols.contains_key(name)).then(|| format!("{shown} has no protocol; add {shown}:PLAINTEXT to {PROTOCOLS}"))
}

fn check_advertised(values: &Values, bound: &[Listener], advertised: &[Listener], report: &mut Report) {
    for listener @ Listener { name, host, .. } in advertised {
        if bound.iter().all(|other| other.name != *name) {
            values.object(ADVERTISED, format!("{name} is not in listeners"), report);
        } else if listener.is_wildcard() {
            let why = format!("clients cannot connect to {host}; give a name that they can reach");
            values.object(ADVERTISED, why, report);
        }
    }
}
