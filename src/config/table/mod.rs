//! Every setting that bobbin knows. The table drives parsing, DescribeConfigs and docs/configuration.md.

mod authorizer;
mod cluster;
mod group;
mod ignored;
mod limits;
mod log;
mod node;
mod refused;
pub(super) mod security;
mod transaction;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use cluster::RACK_AWARE_SELECTOR;
pub use refused::is_protective;

use super::setting::Setting;

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const INT_MAX: i64 = i32::MAX as i64;

pub const MAX_SHARDS: usize = 1024;

pub static TABLE: LazyLock<Table> = LazyLock::new(Table::new);

pub struct Table {
    pub broker: BTreeMap<&'static str, Setting>,
    pub topic: BTreeMap<&'static str, TopicSetting>,
}

pub struct TopicSetting {
    pub setting: Setting,
    /// The broker settings that it falls back to, strongest first, each with the factor that converts its unit.
    pub synonyms: Vec<(&'static str, i64)>,
}

impl TopicSetting {
    /// A stored value that is not allowed, as another version might have written, counts as unset.
    pub fn own_value(&self, overrides: &BTreeMap<String, String>) -> Option<String> {
        self.setting.check(overrides.get(self.setting.name)?).ok()
    }
}

impl Table {
    fn new() -> Self {
        let mut table = Self { broker: BTreeMap::new(), topic: BTreeMap::new() };
        for setting in log::topic_only() {
            table.topic.insert(setting.name, TopicSetting { setting, synonyms: Vec::new() });
        }
        let rows = [
            node::rows(),
            cluster::rows(),
            authorizer::rows(),
            limits::rows(),
            log::rows(),
            group::rows(),
            transaction::rows(),
            security::rows(),
            ignored::rows(),
            refused::rows(),
        ];
        for row in rows.into_iter().flatten() {
            if let Some((name, factor)) = row.topic {
                let topic = table.topic.entry(name).or_insert_with(|| TopicSetting {
                    setting: Setting { name, default: None, ..row.clone() },
                    synonyms: Vec::new(),
                });
                topic.synonyms.push((row.name, factor));
                if topic.setting.default.is_none() {
                    topic.setting.default = row.default.as_deref().map(|value| scale(value, factor));
                }
            }
            let name = row.name;
            assert!(table.broker.insert(name, row).is_none(), "{name} is declared twice");
        }
        table
    }
}

/// Converts hours or minutes to milliseconds. Any negative time means "for ever", which is -1 in every unit.
pub fn scale(value: &str, factor: i64) -> String {
    match value.parse::<i64>() {
        Ok(n) if factor != 1 => n.saturating_mul(factor).max(-1).to_string(),
        _ => value.to_owned(),
    }
}

/// The known name closest to `key`, and the number of edits between them.
pub fn nearest(key: &str, known: impl Iterator<Item = &'static str>) -> (&'static str, usize) {
    // Environment-variable spellings are a common slip. The cut bounds the work that a client can ask for.
    let key: String = key.trim_start_matches("KAFKA_").chars().take(80).collect();
    let key = key.to_lowercase().replace(['_', '-'], ".");
    let distances = known.map(|name| (name, strsim::osa_distance(&key, name)));
    distances.min_by_key(|&(_, edits)| edits).expect("the table is not empty")
}

/// As `nearest`. A topic setting stands for the broker setting that it falls back to.
pub fn nearest_broker_setting(key: &str) -> (&'static str, usize) {
    let synonym = TABLE.topic.get(key).and_then(|topic| topic.synonyms.first());
    synonym.map_or_else(|| nearest(key, TABLE.broker.keys().copied()), |&(name, _)| (name, 0))
}
