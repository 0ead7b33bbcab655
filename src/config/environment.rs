//! Settings from `KAFKA_*` variables and `CLUSTER_ID`, by the rules of Kafka's container image.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::kind::items;
use super::load;
use super::properties::{self, Property};
use super::report::{Origin, Report, escape};

const PREFIX: &str = "KAFKA_";
const CLUSTER_ID: &str = "CLUSTER_ID";
const BOUND: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";

/// After the prefix. They are for the JVM, Kafka's scripts or our tests, as is every name that ends in `_OPTS`.
const NOT_SETTINGS: [&str; 13] = [
    "4",
    "DEBUG",
    "DIR",
    "HOME",
    "JMX_HOSTNAME",
    "JMX_PORT",
    "LIBS_DIR",
    "LOG4J_LOGGERS",
    "LOG4J_ROOT_LOGLEVEL",
    "MODE",
    "OPTS",
    "TOOLS_LOG4J_LOGLEVEL",
    "VERSION",
];

/// Variables that name a file among the secrets, each with the setting that gets the file's path or its contents.
const SECRET_FILES: [(&str, &str); 5] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];

/// The default has no variables.
#[derive(Default)]
pub struct Environment {
    pub(super) variables: BTreeMap<&'static str, String>,
    pub(super) secrets_dir: PathBuf,
}

impl Environment {
    pub fn of_process() -> Self {
        let is_ours = |name: &[u8]| name.starts_with(PREFIX.as_bytes()) || name == CLUSTER_ID.as_bytes();
        let variables = std::env::vars_os().filter(|(name, _)| is_ours(name.as_bytes())).map(|(name, value)| {
            // Each value's origin keeps the name for as long as the process runs.
            (&*escape(&name.to_string_lossy()).leak(), value.to_string_lossy().into_owned())
        });
        Self { variables: variables.collect(), secrets_dir: "/etc/kafka/secrets".into() }
    }

    /// Adds the variables' settings after those of the file, so that they win.
    pub(super) fn lay_over(&self, given: &mut Vec<Property>, report: &mut Report) {
        let mut own = BTreeMap::new();
        let mut set = |name, key: String, value| {
            own.insert(key.clone(), Property { key, value, origin: Origin::Variable(name) });
        };
        for (&name, value) in &self.variables {
            let Some(key) = key_of(name, value) else { continue };
            match properties::parse_value(value) {
                Ok(value) => set(name, key, value),
                Err(why) => report.error(Origin::Variable(name), why.into()),
            }
        }
        for (name, key) in SECRET_FILES {
            let Some(file) = self.get(name) else { continue };
            let path = self.secrets_dir.join(file.trim_start_matches('/'));
            match if key.ends_with(".location") { Some(path.to_string_lossy().into()) } else { password_in(&path) } {
                Some(value) => set(name, key.into(), value),
                // The name is left out, since a password may have been put in its place.
                None => report.error(
                    Origin::Variable(name),
                    format!("this must name a readable file in {} that holds {key}", self.secrets_dir.display()),
                ),
            }
        }
        if let Some(id) = self.get(CLUSTER_ID) {
            set(CLUSTER_ID, "cluster.id".into(), id.into());
        }
        if self.get("KAFKA_OPTS").is_some_and(|options| options.contains("java.security.auth.login.config")) {
            let message = "no JAAS file is read; give its entry in listener.name.NAME.MECHANISM.sasl.jaas.config";
            report.warn(Origin::Variable("KAFKA_OPTS"), message.into());
        }
        given.extend(own.into_values());
        match_listeners(given, report);
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

fn key_of(name: &str, value: &str) -> Option<String> {
    let rest = name.strip_prefix(PREFIX)?;
    let is_for_scripts = NOT_SETTINGS.contains(&rest)
        || rest.ends_with("_OPTS")
        || SECRET_FILES.iter().any(|(known, _)| name.strip_suffix("_LOCATION").unwrap_or(name) == *known);
    let key = rest.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
    (!is_for_scripts && !describes_service(rest, value)).then_some(key)
}

/// Kubernetes gives a container such variables for each service in its namespace, under the service's name.
fn describes_service(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    match words[..] {
        ["LISTENER", "NAME", ..] => false,
        [.., "SERVICE", "HOST"] => true,
        [.., "PORT", port, "TCP" | "UDP" | "SCTP"]
        | [.., "PORT", port, "TCP" | "UDP" | "SCTP", "ADDR" | "PORT" | "PROTO"] => is_port(port),
        [.., "PORT"] if value.contains("://") => true,
        _ => words.windows(2).any(|pair| pair == ["SERVICE", "PORT"]) && is_port(value),
    }
}

fn password_in(file: &Path) -> Option<String> {
    properties::parse_value(load::read(file).ok()?.text.trim_end_matches(['\r', '\n'])).ok()
}

/// Where the environment gives only one of the two lists of listeners, the other follows it, unless the file's fits.
fn match_listeners(given: &mut Vec<Property>, report: &mut Report) {
    let last = |key: &str| given.iter().rfind(|it| it.key == key).filter(|it| !it.value.trim().is_empty());
    let names = |key| -> BTreeSet<_> {
        let listeners = last(key).into_iter().flat_map(|it| items(&it.value));
        listeners.map(|it| it.split_once("://").map_or(it, |(name, _)| name).to_ascii_uppercase()).collect()
    };
    let from_variable = |key| last(key).filter(|it| matches!(it.origin, Origin::Variable(_)));
    let (bound, advertised) = (names(BOUND), names(ADVERTISED));
    match (from_variable(BOUND), from_variable(ADVERTISED)) {
        (None, Some(Property { value, origin, .. })) => {
            let controllers = names("controller.listener.names");
            if !advertised.is_subset(&bound) || !bound.is_subset(&(&advertised | &controllers)) {
                let of_file = last(BOUND).map_or("", |it| &it.value);
                let value = Vec::from_iter(items(value).map(|listener| to_bind(listener, of_file))).join(",");
                given.push(Property { key: BOUND.into(), value, origin: *origin });
            }
        }
        (Some(&Property { origin, .. }), None) if !advertised.is_subset(&bound) => {
            report.warn(origin, format!("the file's {ADVERTISED} has no effect, since it names other listeners"));
            given.retain(|it| it.key != ADVERTISED);
        }
        _ => {}
    }
}

/// Every interface, unless the file keeps a listener of that name to one.
fn to_bind(advertised: &str, of_file: &str) -> String {
    let Some((name, _, port)) = parts(advertised) else { return advertised.into() };
    let namesake = items(of_file).filter_map(parts).find(|(other, ..)| other.eq_ignore_ascii_case(name));
    format!("{name}://{}:{port}", namesake.map_or("", |(_, host, _)| host))
}

fn parts(listener: &str) -> Option<(&str, &str, &str)> {
    let (name, address) = listener.split_once("://")?;
    address.rsplit_once(':').map(|(host, port)| (name, host, port))
}
