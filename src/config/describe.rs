//! Settings as DescribeConfigs shows them: each value, and where it comes from.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::broker::BrokerConfig;
use super::group::OWN_SETTINGS;
use super::kind::Kind;
use super::setting::{self, Setting, Status};
use super::table::TABLE;

// Kafka's ConfigSource.
const TOPIC: i8 = 1;
const DYNAMIC_BROKER: i8 = 2;
const DYNAMIC_CLUSTER: i8 = 3;
const STATIC_BROKER: i8 = 4;
const DEFAULT: i8 = 5;
const LOGGER: i8 = 6;
const GROUP: i8 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    /// Kafka's ConfigSource.
    pub source: i8,
    /// Kafka's ConfigType.
    pub kind: i8,
    pub read_only: bool,
    pub sensitive: bool,
    pub documentation: &'static str,
    /// Every place that gives a value, strongest first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: i8,
}

impl Described {
    pub fn logger((target, level): (String, String)) -> Self {
        let row = setting::text("", None).means("The least severe level that is logged, until the next start.");
        Self { name: target.into(), source: LOGGER, ..describe(&row, Some(level), Vec::new()) }
    }
}

impl BrokerConfig {
    /// Every topic setting, sorted by name.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let described = TABLE.topic.iter().map(|(&name, topic)| {
            let own = topic.own_value(overrides).map(|value| Synonym { name, value: Some(value), source: TOPIC });
            let inherited = self.synonyms(topic.synonyms.iter().map(|&(name, _)| name));
            let value = self.values.topic_value(name, overrides);
            describe(&topic.setting, Some(value), own.into_iter().chain(inherited).collect())
        });
        described.collect()
    }

    /// Every group setting, sorted by name.
    pub fn describe_group(&self, overrides: Option<&BTreeMap<String, String>>) -> Vec<Described> {
        let described = OWN_SETTINGS.into_iter().map(|(name, fallback)| {
            let own = overrides.and_then(|overrides| overrides.get(name));
            let own = own.map(|value| Synonym { name, value: Some(value.clone()), source: GROUP });
            let synonyms: Vec<_> = own.into_iter().chain(self.synonyms([fallback].into_iter())).collect();
            let value = synonyms.first().and_then(|strongest| strongest.value.clone());
            Described { name: name.into(), ..describe(&TABLE.broker[fallback], value, synonyms) }
        });
        described.collect()
    }

    /// Every broker setting, sorted by name.
    pub fn describe_broker(&self) -> Vec<Described> {
        let described = TABLE.broker.iter().map(|(&name, setting)| {
            let synonyms = self.synonyms([name].into_iter());
            let value = synonyms.first().and_then(|strongest| strongest.value.clone());
            Described { read_only: !setting.is_dynamic, ..describe(setting, value, synonyms) }
        });
        described.collect()
    }

    /// Only the dynamic settings of all brokers, sorted by name.
    pub fn describe_cluster_defaults(&self) -> Vec<Described> {
        let described = self.values.dynamic[1].iter().map(|(key, value)| {
            let (setting, value) = (&TABLE.broker[key.as_str()], Some(value.clone()));
            describe(setting, value.clone(), vec![Synonym { name: setting.name, value, source: DYNAMIC_CLUSTER }])
        });
        described.collect()
    }

    fn synonyms(&self, names: impl Iterator<Item = &'static str> + Clone) -> Vec<Synonym> {
        let given = names.clone().flat_map(|name| {
            let [own, cluster] = self.values.dynamic.each_ref().map(|layer| layer.get(name).map(String::as_str));
            let in_file = self.values.in_files(name);
            [(name, own, DYNAMIC_BROKER), (name, cluster, DYNAMIC_CLUSTER), (name, in_file, STATIC_BROKER)]
        });
        let defaults = names.map(|name| (name, self.values.default_of(name), DEFAULT));
        let synonym =
            |(name, value, source): (_, Option<&str>, _)| Some(Synonym { name, value: Some(value?.into()), source });
        given.chain(defaults).filter_map(synonym).collect()
    }
}

fn describe(setting: &Setting, value: Option<String>, mut synonyms: Vec<Synonym>) -> Described {
    let sensitive = matches!(setting.kind, Kind::Secret);
    synonyms.iter_mut().filter(|_| sensitive).for_each(|synonym| synonym.value = None);
    Described {
        name: setting.name.into(),
        value: value.filter(|_| !sensitive),
        source: synonyms.first().map_or(DEFAULT, |strongest| strongest.source),
        kind: setting.kind.wire_code(),
        read_only: false,
        sensitive,
        documentation: match (setting.meaning, setting.status) {
            ("", Status::Refused(_)) => "Only the default is accepted.",
            ("", _) => "Accepted, but has no effect.",
            (meaning, _) => meaning,
        },
        synonyms,
    }
}
