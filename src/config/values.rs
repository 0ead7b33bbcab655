//! The broker settings that were given, each checked against its row of the table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use super::common::CommonSettings;
use super::dynamic::Layers;
use super::kind::{Kind, items};
use super::properties::Property;
use super::report::{Origin, Report, escape, quote};
use super::security::Prefixed;
use super::security_scope::ROWS;
use super::setting::{Reason, Setting, Status};
use super::table::{TABLE, is_protective, nearest, nearest_broker_setting};

/// Stands for a secret everywhere but in `Values::security`.
const HIDDEN: &str = "[hidden]";

/// A known setting that was given, fit to be shown.
#[derive(Clone, Debug)]
pub struct Source {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default)]
pub struct Values {
    /// They win over the file: this broker's own, and then those of all brokers.
    pub dynamic: Layers,
    /// They stand in for the file's, since they must be the same on all nodes.
    pub common: Arc<CommonSettings>,
    given: BTreeMap<&'static str, (String, Origin)>,
    /// Defaults that depend on the machine, or on how the node was started.
    derived: BTreeMap<&'static str, String>,
    rejected: BTreeSet<&'static str>,
    pub security: Prefixed,
    /// In the order of their keys.
    pub sources: Vec<Source>,
}

impl Values {
    pub fn check(properties: Vec<Property>, report: &mut Report) -> Self {
        let mut values = Self::default();
        let mut ignored = BTreeMap::<Reason, Vec<String>>::new();
        let is_secret = |key| Prefixed::split(key).is_some_and(|(_, setting)| matches!(setting.kind, Kind::Secret));
        let has_secrets = properties.iter().any(|property| is_secret(&property.key));
        // A key or password whose line lacks its backslash goes on in what look like settings without dots.
        let is_stray = |Property { key, origin, .. }: &Property| {
            let is_variable = matches!(origin, Origin::Variable(_));
            has_secrets && !is_variable && !key.contains('.') && !TABLE.broker.contains_key(key.as_str())
        };
        let (strays, properties): (Vec<_>, _) = properties.into_iter().partition(is_stray);
        let hint = r"this is no setting, and is ignored; if it continues a value, end the line before with \";
        strays.iter().for_each(|stray| report.slip(stray.origin, hint.into()));
        for property in last_of_each(properties, report).into_values() {
            if let Some(reason) = values.admit(&property, report) {
                ignored.entry(reason).or_default().push(escape(&property.key));
            }
        }
        for (reason, keys) in ignored {
            report.warn(Origin::Default, format!("no effect {}: {}", reason.text(), keys.join(", ")));
        }
        values
    }

    /// Returns why the property has no effect, if it is accepted and has none.
    fn admit(&mut self, property: &Property, report: &mut Report) -> Option<Reason> {
        let Property { key, origin, .. } = property;
        let security = Prefixed::split(key);
        if let Some((prefix, setting)) = security.or_else(|| Some(("", TABLE.broker.get(key.as_str())?))) {
            let Some(value) = checked(setting, property, report) else {
                self.rejected.insert(setting.name);
                return None;
            };
            if security.is_some() {
                self.security.insert(prefix, setting.name, value.clone(), *origin);
            }
            let shown = if matches!(setting.kind, Kind::Secret) { HIDDEN.into() } else { value };
            self.sources.push(Source { key: escape(key), value: escape(&shown), origin: *origin });
            if prefix.is_empty() {
                self.given.insert(setting.name, (shown, *origin));
            }
            return if let Status::NoEffect(reason) = setting.status { Some(reason) } else { None };
        }
        // Other images have prefixes of their own, as in KAFKA_CFG_SASL_ENABLED_MECHANISMS.
        let asks_for_security = || key.split('.').any(|word| ["ssl", "sasl", "security", "authorizer"].contains(&word));
        if is_protective(key)
            || matches!(origin, Origin::Variable(_)) && !key.starts_with("zookeeper.") && asks_for_security()
        {
            let own = key.rmatch_indices("ssl.").chain(key.rmatch_indices("sasl.")).map(|(at, _)| at).max();
            let (name, _) = nearest(&key[own.unwrap_or(0)..], ROWS.keys().copied());
            report.error(*origin, format!("unknown setting {}; the nearest known one is {name}", quote(key)));
            return None;
        }
        let per_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
        if let Some(setting) = per_listener.and_then(|(_, key)| TABLE.broker.get(key)) {
            return checked(setting, property, report).map(|_| Reason::Limits);
        }
        match key.split('.').next() {
            Some("zookeeper" | "password") if key.contains('.') => Some(Reason::Obsolete),
            Some("rsm" | "rlmm") => Some(Reason::Tiering),
            _ => {
                report_unknown(property, report);
                None
            }
        }
    }

    #[cfg(test)]
    pub fn force(&mut self, key: &'static str, value: impl Display) {
        self.given.insert(key, (value.to_string(), Origin::Override));
    }

    pub fn derive(&mut self, key: &'static str, default: impl Display) {
        self.derived.insert(key, default.to_string());
    }

    /// Checks that span several keys wait for this, or they would blame a default that the user did not choose.
    pub fn all_valid(&self, keys: &[&str]) -> bool {
        !keys.iter().any(|key| self.rejected.contains(key))
    }

    pub fn given(&self, key: &str) -> Option<&str> {
        self.dynamic.iter().find_map(|layer| layer.get(key)).map(String::as_str).or_else(|| self.in_files(key))
    }

    /// In this node's file, unless another node's overrules that.
    pub fn in_files(&self, key: &str) -> Option<&str> {
        self.common.get(key).map(String::as_str).or_else(|| self.in_file(key))
    }

    pub fn in_file(&self, key: &str) -> Option<&str> {
        self.given.get(key).map(|(value, _)| value.as_str())
    }

    pub fn default_of(&self, key: &str) -> Option<&str> {
        self.derived.get(key).or(TABLE.broker[key].default.as_ref()).map(String::as_str)
    }

    /// An empty value reads as unset.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.given(key).or(self.default_of(key)).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        items(self.text(key).unwrap_or_default()).collect()
    }

    /// `None` if the value is unset, or is a -1 where `T` is unsigned.
    pub fn optional<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    pub fn get<T: FromStr>(&self, key: &str) -> T {
        self.optional(key).unwrap_or_else(|| panic!("{key} needs a default, and a range that fits its field"))
    }

    pub fn origin(&self, key: &str) -> Origin {
        self.given.get(key).map_or(Origin::Default, |&(_, origin)| origin)
    }

    /// Reports a value that its type allows, but that cannot be used.
    pub fn object(&self, key: &str, why: impl Display, report: &mut Report) {
        report.error(self.origin(key), format!("{key} is {}, but {why}", quote(self.text(key).unwrap_or_default())));
    }

    /// Gives what was made of a value, or reports why it cannot be used.
    pub fn accept<T>(&self, key: &str, made: Result<T, impl Display>, report: &mut Report) -> Option<T> {
        made.map_err(|why| self.object(key, why, report)).ok()
    }
}

fn last_of_each(properties: Vec<Property>, report: &mut Report) -> BTreeMap<String, Property> {
    let mut last = BTreeMap::new();
    for property in properties {
        let origin = property.origin;
        let Some(earlier) = last.insert(property.key.clone(), property) else { continue };
        let place = match (earlier.origin, origin) {
            (Origin::Line(line), Origin::Line(_)) => format!("on line {line}"),
            (Origin::Override, _) => "by an earlier --override".into(),
            _ => continue,
        };
        report.warn(origin, format!("{} is also set {place}; the last value wins", escape(&earlier.key)));
    }
    last
}

fn checked(setting: &Setting, Property { key, value, origin }: &Property, report: &mut Report) -> Option<String> {
    let (key, habit) = (escape(key), foreign_habit(value.trim()));
    match setting.check(value) {
        Ok(value) => {
            if let (Some(habit), Kind::Text | Kind::List) = (habit, setting.kind) {
                report.slip(*origin, format!("{key} is {} ({habit})", quote(&value)));
            }
            Some(value)
        }
        Err(objection) => {
            let hint = habit.map(|habit| format!(" ({habit})")).unwrap_or_default();
            report.error(*origin, format!("{key} {objection}{hint}"));
            None
        }
    }
}

/// Syntax from shells and other formats that a properties file takes literally.
fn foreign_habit(value: &str) -> Option<&'static str> {
    if value.contains(" #") || value.contains("\t#") {
        Some("a comment needs a line of its own")
    } else if value.starts_with(['"', '\'', '“', '‘']) {
        Some("quotes count as part of the value")
    } else if value.starts_with(['~', '$']) || value.contains("${") {
        Some("~ and variables are not expanded")
    } else {
        None
    }
}

/// The value is left out, since it may be a secret.
fn report_unknown(Property { key, origin, .. }: &Property, report: &mut Report) {
    let (name, edits) = nearest_broker_setting(key);
    let message = format!("unknown setting {} is ignored; the nearest known one is {name}", quote(key));
    if edits <= 2 { report.slip(*origin, message) } else { report.warn(*origin, message) }
}
