//! Changing the settings of a live resource. The controller does it, so that two edits cannot overwrite each other.

use std::collections::BTreeMap;

use tracing::warn;

use super::{Decision, Outcome, Rejection};
use crate::config::{BrokerConfig, Edit};
use crate::metadata::{Image, Record, Topic};
use crate::types::ErrorCode;

const MAX_CONFIGURED_GROUPS: usize = 10_000;

#[derive(Debug)]
pub struct Configure {
    pub name: String,
    /// Whether settings that the edits do not name go back to their defaults.
    pub replaces: bool,
    pub edits: BTreeMap<String, Edit>,
    pub validate_only: bool,
}

fn invalid(message: String) -> Rejection {
    Rejection::new(ErrorCode::InvalidConfig, message)
}

pub fn configure_topic(image: &Image, config: &BrokerConfig, change: Configure) -> Result<Decision, Rejection> {
    let topic = image.topic_named(&change.name).ok_or_else(Rejection::unknown_topic)?;
    let kept = if change.replaces { BTreeMap::new() } else { BTreeMap::clone(&topic.overrides) };
    let overrides = config.edit_topic_overrides(kept, change.edits).map_err(invalid)?;
    check_topic_overrides(config, &topic.name, &overrides, change.validate_only)?;
    let is_change = !change.validate_only && overrides != *topic.overrides;
    let record = is_change.then_some(Record::TopicConfigured { id: topic.id, overrides });
    Ok(Decision { records: record.into_iter().collect(), outcome: Outcome::Done })
}

/// The group need not exist, and its settings outlive it.
pub fn configure_group(image: &Image, config: &BrokerConfig, change: Configure) -> Result<Decision, Rejection> {
    if change.name.is_empty() {
        return Err(Rejection::new(ErrorCode::InvalidRequest, "The group id is empty."));
    }
    let before = image.group_overrides.get(&change.name).map(|own| BTreeMap::clone(own)).unwrap_or_default();
    let mut overrides = if change.replaces { BTreeMap::new() } else { before.clone() };
    for (key, edit) in change.edits {
        match edit {
            Edit::Set(value) => overrides.insert(key, value),
            Edit::Delete => overrides.remove(&key),
            Edit::Append(_) | Edit::Subtract(_) => return Err(invalid("no setting of a group is a list".to_owned())),
        };
    }
    let overrides = config.groups.check_overrides(overrides).map_err(invalid)?;
    if before.is_empty() && !overrides.is_empty() && image.group_overrides.len() >= MAX_CONFIGURED_GROUPS {
        let message = format!("At most {MAX_CONFIGURED_GROUPS} groups can have settings of their own.");
        return Err(Rejection::new(ErrorCode::PolicyViolation, message));
    }
    let is_change = !change.validate_only && overrides != before;
    let record = is_change.then_some(Record::GroupConfigured { group: change.name, overrides });
    Ok(Decision { records: record.into_iter().collect(), outcome: Outcome::Done })
}

pub fn check_topic_overrides(
    config: &BrokerConfig,
    topic: &str,
    overrides: &BTreeMap<String, String>,
    validate_only: bool,
) -> Result<(), Rejection> {
    let idle = config.check_topic_overrides(overrides).map_err(invalid)?;
    // The settings of an internal topic are the broker's own choice, which an operator cannot act on.
    if !idle.is_empty() && !validate_only && !Topic::is_internal(topic) {
        warn!("these settings of topic {topic} have no effect in this version: {}", idle.join(", "));
    }
    Ok(())
}
