//! Log directories that take no new replicas (KIP-1066).

use std::path::Path;

use super::BrokerConfig;
use super::kind::items;
use super::report::quote;

pub const CORDONED: &str = "cordoned.log.dirs";
const ALL: &str = "*";

/// Whether a value of the setting takes in `dir`, which is spelt as in `log.dirs`.
fn covers(cordoned: &str, dir: &str) -> bool {
    items(cordoned).any(|item| item == ALL || Path::new(item) == Path::new(dir))
}

/// Both are the values of settings.
pub fn cordons_all(cordoned: &str, log_dirs: &str) -> bool {
    cordoned == ALL || items(log_dirs).next().is_some() && items(log_dirs).all(|dir| covers(cordoned, dir))
}

/// The paths in a value of the setting, which only their own broker can check.
pub fn cordoned_paths(cordoned: &str) -> impl Iterator<Item = &str> {
    items(cordoned).filter(|&item| item != ALL)
}

pub(super) fn check_form(cordoned: &str) -> Result<(), String> {
    let is_mixed = items(cordoned).any(|item| item == ALL) && cordoned_paths(cordoned).next().is_some();
    if is_mixed { Err(format!("must be either {ALL} or a list of directories")) } else { Ok(()) }
}

impl BrokerConfig {
    fn cordon(&self) -> &str {
        self.values.text(CORDONED).unwrap_or_default()
    }

    fn named_log_dirs(&self) -> &str {
        self.values.text("log.dirs").or(self.values.text("log.dir")).unwrap_or_default()
    }

    /// The objection follows the setting's name.
    pub fn check_cordon(&self, cordoned: &str) -> Result<(), String> {
        check_form(cordoned)?;
        match cordoned_paths(cordoned).find(|path| !items(self.named_log_dirs()).any(|dir| covers(path, dir))) {
            Some(path) => Err(format!("names {}, which is not in log.dirs", quote(path))),
            None => Ok(()),
        }
    }

    /// `dir` is one of `log_dirs`, which start-up has resolved, keeping their order.
    pub fn is_cordoned(&self, dir: &Path) -> bool {
        let works = |named: &&str| self.failed_log_dirs.iter().all(|(failed, _)| failed != Path::new(named));
        let mut pairs = items(self.named_log_dirs()).filter(works).zip(&self.log_dirs);
        !self.cordon().is_empty() && pairs.any(|(named, resolved)| resolved == dir && covers(self.cordon(), named))
    }

    pub fn is_wholly_cordoned(&self) -> bool {
        cordons_all(self.cordon(), self.named_log_dirs())
    }
}
