//! Changing the settings of a live resource. The controller does it, so that two edits cannot overwrite each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::warn;

use super::draft::Draft;
use super::{Decision, Outcome, Rejection, internal};
use crate::config::{BrokerConfig, CORDONED, CommonSettings, Edit};
use crate::metadata::{Image, Record, Topic};
use crate::types::codec::{stored_fields, stored_variants};
use crate::types::{ErrorCode, Level, NodeId};

const MAX_CONFIGURED_GROUPS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Configure {
    pub name: String,
    /// Whether settings that the edits do not name go back to their defaults.
    pub replaces: bool,
    pub edits: BTreeMap<String, Edit>,
    pub validate_only: bool,
}
stored_fields!(Configure { name, replaces, edits, validate_only });
stored_variants!(Edit { 1 => Set(value), 2 => Delete, 3 => Append(items), 4 => Subtract(items) });

fn invalid(message: String) -> Rejection {
    Rejection::new(ErrorCode::InvalidConfig, message)
}

pub fn configure_topic(mut draft: Draft, change: Configure) -> Result<Decision, Rejection> {
    let topic = draft.image.topic_named(&change.name).ok_or_else(Rejection::unknown_topic)?.clone();
    let kept = if change.replaces { BTreeMap::new() } else { BTreeMap::clone(&topic.overrides) };
    let overrides = draft.config.edit_topic_overrides(kept, change.edits).map_err(invalid)?;
    check_topic_overrides(draft.config, &topic.name, &overrides, change.validate_only)?;
    if !change.validate_only && overrides != *topic.overrides {
        draft.push(Record::TopicConfigured { id: topic.id, overrides });
        follow_min_isr(&mut draft, &topic);
    }
    Ok(draft.finish(Outcome::Done))
}

fn follow_min_isr(draft: &mut Draft, topic: &Topic) {
    for (id, _) in topic.partitions_with_ids().filter(|(_, it)| it.awaits_replicas() || it.moving.is_some()) {
        draft.change(id, "min.insync.replicas was lowered", |builder| builder.clear_eligible_if_isr_suffices());
    }
}

pub fn configure_broker(image: &Image, config: &BrokerConfig, change: Configure) -> Result<Decision, Rejection> {
    let is_known = |node: &NodeId| image.brokers.contains_key(node) || image.controllers.contains_key(node);
    let node = match change.name.parse().map(NodeId) {
        _ if change.name.is_empty() => None,
        Ok(node) if is_known(&node) => Some(node),
        Ok(NodeId(node)) => {
            return Err(Rejection::new(ErrorCode::InvalidRequest, format!("Broker {node} is not registered.")));
        }
        Err(_) => return Err(Rejection::new(ErrorCode::InvalidRequest, "A broker is named by its node id.")),
    };
    let before = image.broker_overrides.get(&node).map(|own| BTreeMap::clone(own)).unwrap_or_default();
    let kept = if change.replaces { BTreeMap::new() } else { before.clone() };
    let edited = config.edit_dynamic(kept, change.edits, node.is_some());
    let overrides = edited.map_err(|(code, message)| Rejection::new(code, message))?;
    if overrides.contains_key(CORDONED) && image.level < Level::Four {
        return Err(invalid(Rejection::not_finalized(Level::Four).message));
    }
    if change.validate_only || overrides == before {
        return Ok(Decision::done([]));
    }
    let idle = BrokerConfig::without_effect(&overrides).join(", ");
    if !idle.is_empty() {
        warn!("these dynamic settings have no effect: {idle}");
    }
    Ok(change_defaults(image, config, Record::BrokerConfigured { node, overrides }))
}

pub fn publish_common(
    image: &Image,
    config: &BrokerConfig,
    node: Option<NodeId>,
    settings: CommonSettings,
) -> Decision {
    if node.is_some_and(|node| !image.brokers.contains_key(&node)) || !image.lacks_common_settings(node, &settings) {
        return Decision::done([]);
    }
    change_defaults(image, config, Record::CommonSettingsPublished { node, settings })
}

/// For a record that may change the settings under which the controller decides.
fn change_defaults(image: &Image, config: &BrokerConfig, record: Record) -> Decision {
    let mut after = image.clone();
    after.replay(&record);
    let changed = after.settings_over(&Arc::new(config.clone()));
    let mut draft = Draft::new(image, &changed);
    draft.push(record);
    if changed.default_min_isr() < config.default_min_isr() {
        image.topics().for_each(|topic| follow_min_isr(&mut draft, topic));
    }
    if changed.internal_factors() != config.internal_factors() {
        internal::widen(&mut draft);
    }
    draft.finish(Outcome::Done)
}

/// The group need not exist, and its settings outlive it.
pub fn configure_group(image: &Image, config: &BrokerConfig, change: Configure) -> Result<Decision, Rejection> {
    if change.name.is_empty() {
        return Err(Rejection::new(ErrorCode::InvalidRequest, "The group id is empty."));
    }
    let before = image.group_overrides.get(&change.name).map(|own| BTreeMap::clone(own)).unwrap_or_default();
    let kept = if change.replaces { BTreeMap::new() } else { before.clone() };
    let overrides = Edit::apply_all(kept, change.edits, |_, _| None).map_err(invalid)?;
    let overrides = config.groups.check_overrides(overrides).map_err(invalid)?;
    if before.is_empty() && !overrides.is_empty() && image.group_overrides.len() >= MAX_CONFIGURED_GROUPS {
        let message = format!("At most {MAX_CONFIGURED_GROUPS} groups can have settings of their own.");
        return Err(Rejection::new(ErrorCode::PolicyViolation, message));
    }
    let is_change = !change.validate_only && overrides != before;
    Ok(Decision::done(is_change.then_some(Record::GroupConfigured { group: change.name, overrides })))
}

pub fn check_topic_overrides(
    config: &BrokerConfig,
    topic: &str,
    overrides: &BTreeMap<String, String>,
    validate_only: bool,
) -> Result<(), Rejection> {
    let idle = config.check_topic_overrides(overrides).map_err(invalid)?;
    if BrokerConfig::asks_for_memory(overrides) && Topic::is_internal(topic) {
        return Err(invalid("ack.durability must be disk for an internal topic".into()));
    }
    // The settings of an internal topic are the broker's own choice, which an operator cannot act on.
    if !idle.is_empty() && !validate_only && !Topic::is_internal(topic) {
        warn!("these settings of topic {topic} have no effect in this version: {}", idle.join(", "));
    }
    Ok(())
}
