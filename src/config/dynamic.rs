//! The broker settings that change while the node runs.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use super::common::{CommonSettings, OFFSETS_FACTOR, TRANSACTIONS_FACTOR};
use super::cordon::{self, CORDONED};
use super::kind::items;
use super::report::quote;
use super::setting::Status;
use super::table::{TABLE, nearest_broker_setting};
use super::values::Values;
use super::{BrokerConfig, CleanerConfig, Edit};
use crate::types::ErrorCode;

pub const PER_ADDRESS: &str = "max.connections.per.ip.overrides";

/// A broker's own dynamic settings, and then the cluster's.
pub type Layers = [Arc<BTreeMap<String, String>>; 2];

/// What is read from dynamic settings, beside the defaults of topics.
#[derive(Clone, Debug)]
pub struct LiveConfig {
    pub cleaner: CleanerConfig,
    pub producer_id_expiration_ms: i64,
    /// Bytes a second. `None` is no limit.
    pub leader_rate: Option<u64>,
    pub follower_rate: Option<u64>,
    pub directory_move_rate: Option<u64>,
    pub max_connections: usize,
    max_connections_per_ip: usize,
    max_connections_by_ip: BTreeMap<IpAddr, usize>,
    pub slow_request: Option<Duration>,
    pub partitions_with_series: usize,
}

impl LiveConfig {
    pub(super) fn new(values: &Values) -> Self {
        let rate = |key| Some(values.get(key)).filter(|&rate| rate < i64::MAX as u64);
        Self {
            cleaner: CleanerConfig::new(values),
            producer_id_expiration_ms: values.get("producer.id.expiration.ms"),
            leader_rate: rate("leader.replication.throttled.rate"),
            follower_rate: rate("follower.replication.throttled.rate"),
            directory_move_rate: rate("replica.alter.log.dirs.io.max.bytes.per.second"),
            max_connections: values.get("max.connections"),
            max_connections_per_ip: values.get("max.connections.per.ip"),
            max_connections_by_ip: parse_per_address(values.text(PER_ADDRESS).unwrap_or_default()).unwrap_or_default(),
            slow_request: values.optional("logging.slow.request.ms").map(Duration::from_millis),
            partitions_with_series: values.get("metrics.partitions.max"),
        }
    }

    pub fn max_connections_from(&self, address: IpAddr) -> usize {
        self.max_connections_by_ip.get(&address).copied().unwrap_or(self.max_connections_per_ip)
    }
}

/// No name is looked up: that could hang, and would give each broker its own answer.
pub(super) fn parse_per_address(list: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let mut limits = BTreeMap::new();
    for item in items(list) {
        let bad = || format!("{} must be an IP address, a colon and a number", quote(item));
        let (host, limit) = item.rsplit_once(':').ok_or_else(bad)?;
        let (host, limit) = (host.trim().trim_matches(['[', ']']), limit.trim().parse().map_err(|_| bad())?);
        if host.eq_ignore_ascii_case("localhost") {
            limits.extend([(Ipv4Addr::LOCALHOST.into(), limit), (Ipv6Addr::LOCALHOST.into(), limit)]);
        } else {
            limits.insert(host.parse::<IpAddr>().map_err(|_| bad())?.to_canonical(), limit);
        }
    }
    Ok(limits)
}

impl BrokerConfig {
    /// A stored value that is not allowed, as another version might have written, counts as unset.
    pub fn with_dynamic(self: &Arc<Self>, stored: Layers, common: &Arc<CommonSettings>) -> Arc<Self> {
        if self.stored_layers == stored && self.values.common == *common {
            return self.clone();
        }
        let allowed = |(key, value): (&String, &String)| Some((key.clone(), check_dynamic(key, value).ok()?));
        let mut config = Self::clone(self);
        config.values.dynamic = stored.each_ref().map(|layer| Arc::new(layer.iter().filter_map(allowed).collect()));
        config.values.common = common.clone();
        Arc::make_mut(&mut config.groups).topic_replication_factor = config.values.get(OFFSETS_FACTOR);
        Arc::make_mut(&mut config.transactions).topic_replication_factor = config.values.get(TRANSACTIONS_FACTOR);
        (config.live, config.stored_layers) = (LiveConfig::new(&config.values), stored);
        Arc::new(config)
    }

    /// One broker's dynamic settings after `edits`, or those of all if not `is_for_one`.
    pub fn edit_dynamic(
        &self,
        overrides: BTreeMap<String, String>,
        edits: BTreeMap<String, Edit>,
        is_for_one: bool,
    ) -> Result<BTreeMap<String, String>, (ErrorCode, String)> {
        let invalid = |message| (ErrorCode::InvalidConfig, message);
        let list = |key: &str, own: &BTreeMap<String, String>| {
            let inherited = || self.values.text(key).unwrap_or_default().to_owned();
            TABLE.broker.get(key)?.kind.is_list().then(|| own.get(key).cloned().unwrap_or_else(inherited))
        };
        let mut overrides = Edit::apply_all(overrides, edits, list).map_err(invalid)?;
        for (key, value) in &mut overrides {
            *value = check_dynamic(key, value)?;
            if !is_for_one && TABLE.broker[key.as_str()].is_per_broker {
                return Err((ErrorCode::InvalidRequest, format!("{key} can be set for one broker, not for all")));
            }
        }
        // The controller decides who is eligible by it, so a leader must not count otherwise.
        if is_for_one && overrides.contains_key("min.insync.replicas") {
            return Err(invalid("min.insync.replicas can be set for a topic or for all brokers, not for one".into()));
        }
        let mut result = self.clone();
        result.values.dynamic[usize::from(!is_for_one)] = Arc::new(overrides.clone());
        result.check_topic_overrides(&BTreeMap::new()).map_err(invalid)?;
        let live = LiveConfig::new(&result.values);
        let admits_some = live.max_connections_per_ip > 0 || live.max_connections_by_ip.values().any(|&most| most > 0);
        if live.max_connections == 0 || !admits_some {
            return Err(invalid("no client could connect any more, not even to undo this".into()));
        }
        Ok(overrides)
    }

    pub fn without_effect(overrides: &BTreeMap<String, String>) -> Vec<&str> {
        let is_idle = |key: &&str| TABLE.broker.get(key).is_some_and(|row| row.status != Status::Works);
        overrides.keys().map(String::as_str).filter(is_idle).collect()
    }
}

fn check_dynamic(key: &str, value: &str) -> Result<String, (ErrorCode, String)> {
    let Some(setting) = TABLE.broker.get(key) else {
        let (name, _) = nearest_broker_setting(key);
        let message = format!("unknown broker setting {}; the nearest known one is {name}", quote(key));
        return Err((ErrorCode::InvalidConfig, message));
    };
    if !setting.is_dynamic {
        return Err((ErrorCode::InvalidRequest, format!("{key} changes only in the broker's file, with a restart")));
    }
    let is_whole = |value: String| match key {
        PER_ADDRESS => parse_per_address(&value).map(|_| value),
        CORDONED => cordon::check_form(&value).map(|()| value),
        _ => Ok(value),
    };
    // Kafka keeps INVALID_CONFIG for the values of topics and groups.
    setting.check(value).and_then(is_whole).map_err(|why| (ErrorCode::InvalidRequest, format!("{key} {why}")))
}
