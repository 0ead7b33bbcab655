//! Changes to a resource's own settings.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexSet;

use super::BrokerConfig;
use super::kind::items;
use super::report::quote;
use super::table::TABLE;

type Overrides = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub enum Edit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

impl Edit {
    /// The result has yet to be checked. `list` gives a setting's present value, if it is a list.
    pub fn apply_all(
        mut overrides: Overrides,
        edits: BTreeMap<String, Self>,
        list: impl Fn(&str, &Overrides) -> Option<String>,
    ) -> Result<Overrides, String> {
        for (key, edit) in edits {
            let no_list = || format!("{} is not a list, so nothing can be appended or subtracted", quote(&key));
            let list = || list(&key, &overrides).ok_or_else(no_list);
            let value = match edit {
                Self::Set(value) => value,
                Self::Delete => {
                    overrides.remove(&key);
                    continue;
                }
                Self::Append(more) => {
                    Vec::from_iter(IndexSet::<_>::from_iter(items(&list()?).chain(items(&more)))).join(",")
                }
                Self::Subtract(fewer) => {
                    let fewer: HashSet<_> = items(&fewer).collect();
                    items(&list()?).filter(|item| !fewer.contains(item)).collect::<Vec<_>>().join(",")
                }
            };
            overrides.insert(key, value);
        }
        Ok(overrides)
    }
}

impl BrokerConfig {
    /// A list that the topic has not set is edited from the value that it inherits.
    pub fn edit_topic_overrides(&self, own: Overrides, edits: BTreeMap<String, Edit>) -> Result<Overrides, String> {
        Edit::apply_all(own, edits, |key, own| {
            TABLE.topic.get(key)?.setting.kind.is_list().then(|| self.values.topic_value(key, own))
        })
    }
}
