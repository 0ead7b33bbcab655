//! Settings: a `server.properties` in any encoding, those that clients set, and a directory's `meta.properties`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use super::Case;
use crate::config::{self, BrokerConfig, Edit, Machine, SettingsFile};
use crate::storage::directory::Identity;
use crate::types::Id;

pub(super) const CASES: &[Case] = &[
    Case { check: server, seeds: server_files },
    Case { check: topic, seeds: topic_settings },
    Case { check: dynamic, seeds: dynamic_settings },
    Case { check: |file| Identity::parse(file, Path::new("")).ok().map(drop), seeds: identities },
];

pub static DEFAULTS: LazyLock<Arc<BrokerConfig>> = LazyLock::new(|| load(b"").expect("the defaults are valid").into());

fn load(file: &[u8]) -> Option<BrokerConfig> {
    let machine = Machine { cpus: (0..4).collect(), cpu_quota: None, memory: 1 << 33, host_name: "host1".into() };
    let file = SettingsFile { name: "server.properties".into(), text: config::decode_text(file).ok()? };
    config::resolve(Some(file), &config::Environment::default(), &[], &machine).ok().map(|loaded| loaded.config)
}

/// Values are read again when they are used, and by then a bad one can only be a panic.
fn server(file: &[u8]) -> Option<()> {
    let config = load(file)?;
    config.topic_config(&BTreeMap::new());
    assert!(!config.shard_cpus.is_empty() && !config.log_dirs.is_empty() && !config.describe_broker().is_empty());
    Some(())
}

fn server_files() -> Vec<Vec<u8>> {
    const CLUSTER: &str = "# A comment\r\nnode.id: 1\nprocess.roles broker,controller\nshard.cpus=0-1,3\n\
        controller.quorum.voters=1@host1:9093,\\\n  2@[::1]:9093\nlisteners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
        advertised.listeners=PLAINTEXT://host1:9092\ncontroller.listener.names=CONTROLLER\nlog.dirs=/a\\u00e9,/b\n";
    let utf16 = "\u{feff}".encode_utf16().chain(CLUSTER.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    [CLUSTER.into(), utf16].into_iter().chain(each_setting().filter(|file| load(file).is_some())).collect()
}

fn each_setting() -> impl Iterator<Item = Vec<u8>> {
    DEFAULTS.describe_broker().into_iter().map(|it| line(&it.name, it.value.as_deref()))
}

fn line(name: &str, value: Option<&str>) -> Vec<u8> {
    format!("{name}={}\n", value.unwrap_or("1")).into()
}

fn pairs(lines: &[u8]) -> Option<BTreeMap<String, String>> {
    let pairs = str::from_utf8(lines).ok()?.lines().filter_map(|line| line.split_once('='));
    Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// As an operator sets them for all brokers, and as each broker then takes them.
fn dynamic(lines: &[u8]) -> Option<()> {
    let edits = pairs(lines)?.into_iter().map(|(key, value)| (key, Edit::Set(value))).collect();
    let stored = DEFAULTS.edit_dynamic(BTreeMap::new(), edits, false).ok()?;
    DEFAULTS.with_dynamic([Default::default(), stored.into()], &Default::default()).topic_config(&BTreeMap::new());
    Some(())
}

fn dynamic_settings() -> Vec<Vec<u8>> {
    each_setting().filter(|line| dynamic(line).is_some()).collect()
}

fn topic(lines: &[u8]) -> Option<()> {
    let overrides = pairs(lines)?;
    DEFAULTS.check_topic_overrides(&overrides).ok()?;
    DEFAULTS.topic_config(&overrides);
    assert!(DEFAULTS.describe_topic(&overrides).len() >= overrides.len());
    Some(())
}

fn topic_settings() -> Vec<Vec<u8>> {
    let lines = DEFAULTS.describe_topic(&BTreeMap::new()).into_iter().map(|it| line(&it.name, it.value.as_deref()));
    lines.filter(|line| topic(line).is_some()).collect()
}

fn identities() -> Vec<Vec<u8>> {
    let id = Id::generate(|| 7 << 32);
    vec![format!("bobbin.version=1\ncluster.id=c\ncluster.incarnation={id}\nnode.id=1\ndirectory.id={id}\n").into()]
}
