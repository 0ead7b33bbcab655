//! The TLS and SASL settings as one listener, one of its mechanisms or one client sees them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use super::kind::items;
use super::report::quote;
use super::setting::Setting;
use super::table::{nearest, security};

pub(super) static ROWS: LazyLock<BTreeMap<&'static str, Setting>> =
    LazyLock::new(|| security::rows().into_iter().map(|row| (row.name, row)).collect());

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl Protocol {
    pub fn parse(text: &str) -> Option<Self> {
        let name = security::PROTOCOLS.canonical(text)?;
        Some(Self { has_tls: name.ends_with("SSL"), has_sasl: name.starts_with("SASL") })
    }
}

/// Holds secrets, so it prints only its keys.
#[derive(Clone, Default)]
pub struct Scope(pub(super) BTreeMap<&'static str, String>);

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Scope {
    /// Takes the `ssl.*` and `sasl.*` keys of a client. One that is unknown is an error, since it was meant to protect.
    pub fn of_client<'a>(properties: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut scope = Self::default();
        for (key, value) in properties {
            if let Some(setting) = ROWS.get(key) {
                scope.0.insert(setting.name, setting.check(value).map_err(|objection| format!("{key} {objection}"))?);
            } else if (key.starts_with("ssl.") || key.starts_with("sasl.")) && key != "sasl.mechanism" {
                let (known, _) = nearest(key, ROWS.keys().copied().chain(["sasl.mechanism"]));
                return Err(format!("unknown setting {}; the nearest known one is {known}", quote(key)));
            }
        }
        Ok(scope)
    }

    /// An empty value reads as unset.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).or(ROWS[key].default.as_ref()).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> Vec<&str> {
        items(self.text(key).unwrap_or_default()).collect()
    }

    pub fn get<T: FromStr>(&self, key: &str) -> T {
        let value = self.text(key).and_then(|value| value.parse().ok());
        value.unwrap_or_else(|| panic!("{key} needs a default, and a range that fits its field"))
    }

    /// `None` if it is unset or negative. The cap keeps a value that stands for "never" from overflowing a clock.
    pub fn millis(&self, key: &str) -> Option<Duration> {
        Some(Duration::from_millis(self.text(key)?.parse::<u64>().ok()?.min(1 << 40)))
    }
}
