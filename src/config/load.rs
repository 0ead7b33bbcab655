//! From a file, the environment and overrides to a verdict. Start-up and `bobbin config check` share this path.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::broker::BrokerConfig;
use super::environment::Environment;
use super::machine::Machine;
use super::properties::{self, Property};
use super::report::{ConfigError, Origin, Report, escape, quote};
use super::values::Values;

const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    pub warnings: Vec<String>,
}

/// Each override is `key=value`, taken literally, and wins over the environment, which wins over the file.
pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Loaded, ConfigError> {
    let file = file.map(read).transpose()?;
    resolve(file, &Environment::of_process(), overrides, &Machine::detect())
}

pub struct SettingsFile {
    pub name: String,
    pub text: String,
}

pub fn resolve(
    file: Option<SettingsFile>,
    environment: &Environment,
    overrides: &[String],
    machine: &Machine,
) -> Result<Loaded, ConfigError> {
    let mut report = Report::default();
    let mut given = file.as_ref().map(|file| properties::parse(&file.text, &mut report)).unwrap_or_default();
    environment.lay_over(&mut given, &mut report);
    if let Some(file) = file.as_ref().filter(|_| given.is_empty() && overrides.is_empty()) {
        report.warn(Origin::Default, format!("{} sets nothing, so the node listens on every interface", file.name));
    }
    given.extend(overrides.iter().filter_map(|text| parse_override(text, &mut report)));

    let mut values = Values::check(given, &mut report);
    if file.is_none() {
        // A broker started on a whim has no authentication, so it must not face the network.
        values.derive("listeners", "PLAINTEXT://localhost:9092");
    }
    let config = BrokerConfig::new(values, machine, &mut report);
    Ok(Loaded { config, warnings: report.finish(file.map(|file| file.name))? })
}

#[cfg(test)]
impl BrokerConfig {
    /// The same on every machine: one shard and 256 MiB, unless `settings` say otherwise.
    pub fn for_test(settings: &[(&str, &str)]) -> Self {
        let machine = Machine { cpus: vec![0], cpu_quota: None, memory: 1 << 30, host_name: "localhost".into() };
        let overrides: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
        resolve(None, &Environment::default(), &overrides, &machine).unwrap_or_else(|error| panic!("{error}")).config
    }

    /// May be far below what the setting allows.
    pub fn force_segment_bytes(&mut self, bytes: u32) {
        self.values.force("log.segment.bytes", bytes);
    }
}

pub fn read(path: &Path) -> Result<SettingsFile, ConfigError> {
    let name = escape(&path.to_string_lossy());
    let unreadable = |why: &str| ConfigError(format!("cannot read settings from {name}: {why}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error.to_string()))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(unreadable("it is larger than 1 MiB"));
    }
    let text = properties::decode(&bytes).map_err(unreadable)?;
    Ok(SettingsFile { name, text })
}

fn parse_override(text: &str, report: &mut Report) -> Option<Property> {
    // What follows a mistyped separator may be a secret.
    let key = text.trim_start().split(['=', ':', ' ']).next().unwrap_or_default();
    match text.split_once('=') {
        Some((before, value)) if !key.is_empty() && before.trim() == key => {
            Some(Property { key: key.to_owned(), value: value.to_owned(), origin: Origin::Override })
        }
        _ => {
            report.error(Origin::Override, format!("{} must be written as key=value", quote(key)));
            None
        }
    }
}
