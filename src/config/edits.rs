//! Changes to a resource's own settings.

use std::collections::BTreeMap;

use super::BrokerConfig;
use super::kind::{Kind, items};
use super::report::quote;
use super::table::TABLE;

#[derive(Clone, Debug)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

impl BrokerConfig {
    /// The result has yet to be checked. A list that the topic has not set is edited from the value that it inherits.
    pub fn edit_topic_overrides(
        &self,
        mut overrides: BTreeMap<String, String>,
        edits: BTreeMap<String, Edit>,
    ) -> Result<BTreeMap<String, String>, String> {
        for (key, edit) in edits {
            let list = || match TABLE.topic.get(key.as_str()).map(|topic| topic.setting.kind) {
                Some(Kind::List | Kind::ListOf(_) | Kind::Replicas) => Ok(self.topic_value(&key, &overrides)),
                _ => Err(format!("{} is not a list, so nothing can be appended or subtracted", quote(&key))),
            };
            let value = match edit {
                Edit::Set(value) => value,
                Edit::Delete => {
                    overrides.remove(&key);
                    continue;
                }
                Edit::Append(more) => items(&list()?)
                    .chain(items(&more))
                    .collect::<indexmap::IndexSet<_>>()
                    .into_iter()
                    .collect::<Vec<_>>()
                    .join(","),
                Edit::Subtract(fewer) => {
                    let fewer: std::collections::HashSet<_> = items(&fewer).collect();
                    items(&list()?).filter(|item| !fewer.contains(item)).collect::<Vec<_>>().join(",")
                }
            };
            overrides.insert(key, value);
        }
        Ok(overrides)
    }
}
