//! Which TLS and SASL settings each listener, and each kind of link to other nodes, goes by.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::ClusterConfig;
use super::listeners::Listeners;
use super::report::{Origin, Report, escape};
use super::security_scope::{Protocol, ROWS, Scope};
use super::setting::{Setting, Status};

const LISTENER_PREFIX: &str = "listener.name.";
const JAAS: &str = "sasl.jaas.config";
const CLIENT_AUTH: &str = "ssl.client.auth";
const SEED_USERS: &str = "sasl.scram.seed.users";

#[derive(Clone, Debug, Default)]
pub struct SecurityConfig {
    /// One for each listener that is bound.
    pub listeners: Vec<ListenerSecurity>,
    /// `None` if this node never dials one.
    pub to_brokers: Option<LinkSecurity>,
    pub to_controllers: Option<LinkSecurity>,
    unprefixed: Scope,
}

#[derive(Clone, Debug)]
pub struct ListenerSecurity {
    pub name: String,
    pub protocol: Protocol,
    pub settings: Scope,
    pub mechanisms: Vec<(String, Scope)>,
}

#[derive(Clone, Debug)]
pub struct LinkSecurity {
    pub listener: String,
    pub protocol: Protocol,
    pub mechanism_key: &'static str,
    pub mechanism: String,
    pub settings: Scope,
}

/// The settings as they were given, by their prefix: none, `listener.name.NAME.`, or that and a mechanism.
#[derive(Clone, Debug, Default)]
pub(super) struct Prefixed {
    scopes: BTreeMap<String, Scope>,
    origins: BTreeMap<(String, &'static str), Origin>,
}

impl Prefixed {
    /// Splits a key of TLS or SASL into its prefix and its row. A listener's name may itself hold dots.
    pub fn split(key: &str) -> Option<(&str, &'static Setting)> {
        let after_dots = key.match_indices('.').map(|(at, _)| at + 1);
        let starts = after_dots.filter(|&at| key.starts_with(LISTENER_PREFIX) && at > LISTENER_PREFIX.len());
        std::iter::once(0).chain(starts).find_map(|at| Some((&key[..at], ROWS.get(&key[at..])?)))
    }

    pub fn insert(&mut self, prefix: &str, key: &'static str, value: String, origin: Origin) {
        self.scopes.entry(prefix.to_ascii_lowercase()).or_default().0.insert(key, value);
        self.origins.insert((prefix.to_ascii_lowercase(), key), origin);
    }
}

/// Lays the prefixes over each other, and remembers which settings reached something that reads them.
struct Resolver<'a> {
    given: &'a Prefixed,
    used: BTreeSet<(&'a str, &'static str)>,
}

impl Resolver<'_> {
    fn scope(&mut self, listener: &str, protocol: Protocol, mechanism: Option<&str>) -> Scope {
        let own = format!("{LISTENER_PREFIX}{listener}.").to_ascii_lowercase();
        let of_mechanism = mechanism.map(|mechanism| format!("{own}{mechanism}.").to_ascii_lowercase());
        let mut scope = Scope::default();
        for (depth, prefix) in [Some(String::new()), Some(own), of_mechanism].iter().flatten().enumerate() {
            let Some((prefix, given)) = self.given.scopes.get_key_value(prefix) else { continue };
            for (&key, value) in &given.0 {
                let applies = match key {
                    // These two are as in Kafka.
                    JAAS => depth == 2,
                    CLIENT_AUTH if protocol.has_sasl => depth == 1 && protocol.has_tls,
                    SEED_USERS => false,
                    _ if key.starts_with("ssl.") => depth < 2 && protocol.has_tls,
                    _ if key.starts_with("connection.") => depth < 2 && protocol != Protocol::default(),
                    _ => protocol.has_sasl,
                };
                if applies {
                    scope.0.insert(key, value.clone());
                    self.used.insert((prefix, key));
                }
            }
        }
        scope
    }

    fn listener(&mut self, name: &str, protocol: Protocol) -> ListenerSecurity {
        let settings = self.scope(name, protocol, None);
        let enabled = if protocol.has_sasl { settings.list("sasl.enabled.mechanisms") } else { Vec::new() };
        let mechanisms = enabled.into_iter().map(|it| (it.to_owned(), self.scope(name, protocol, Some(it)))).collect();
        ListenerSecurity { name: name.to_owned(), protocol, settings, mechanisms }
    }

    fn link(&mut self, listener: &str, protocol: Protocol, mechanism_key: &'static str) -> LinkSecurity {
        let mechanism = self.scope(listener, protocol, None).text(mechanism_key).unwrap_or_default().to_owned();
        let settings = self.scope(listener, protocol, Some(&mechanism));
        LinkSecurity { listener: listener.to_owned(), protocol, mechanism_key, mechanism, settings }
    }

    fn report_unused(&self, report: &mut Report) {
        for ((prefix, key), &origin) in &self.given.origins {
            let is_read = self.used.contains(&(prefix, key)) || (prefix.is_empty() && *key == SEED_USERS);
            let why = match *key {
                _ if is_read || ROWS[key].status != Status::Works => continue,
                JAAS => "it needs the prefix listener.name.NAME.MECHANISM. of a mechanism that is in use",
                CLIENT_AUTH if prefix.is_empty() => "no listener is SSL, and one with SASL_SSL needs its own prefix",
                _ => "no listener of this node uses it",
            };
            report.warn(origin, format!("{}{key} has no effect, since {why}", escape(prefix)));
        }
    }
}

impl SecurityConfig {
    pub(super) fn new(given: &Prefixed, listeners: &Listeners, cluster: &ClusterConfig, report: &mut Report) -> Self {
        let mut resolver = Resolver { given, used: BTreeSet::new() };
        let mut link = |name: &String, key| resolver.link(name, listeners.protocol(name), key);
        let dials_brokers = cluster.is_broker && !cluster.is_closed();
        let to_brokers = dials_brokers.then(|| link(&cluster.peer_listener, "sasl.mechanism.inter.broker.protocol"));
        let dialled = listeners.dialled_controller.as_ref().filter(|_| !cluster.is_closed());
        let to_controllers = dialled.map(|name| link(name, "sasl.mechanism.controller.protocol"));
        let bound = listeners.broker.iter().chain(&listeners.controller);
        let listeners = bound.map(|it| resolver.listener(&it.name, listeners.protocol(&it.name))).collect();
        resolver.report_unused(report);
        Self { listeners, to_brokers, to_controllers, unprefixed: given.scopes.get("").cloned().unwrap_or_default() }
    }

    /// It holds passwords.
    pub fn seed_users(&self) -> &str {
        self.unprefixed.text(SEED_USERS).unwrap_or_default()
    }
}
