//! AlterConfigs, which resets the settings that it leaves out, and IncrementalAlterConfigs, which does not.
//! Each resource succeeds or fails alone, and as a whole.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};

use super::convert::{invalid, without_repeats};
use super::describe_configs::{BROKER, GROUP, LOGGERS, TOPIC, guarded_as, has_no_settings};
use super::prelude::*;
use crate::config::{CORDONED, Edit, cordoned_paths};
use crate::controller::{Command, Configure, Rejection, check_topic_name};
use crate::logging;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

struct Resource {
    kind: i8,
    name: StrBytes,
    /// Each a key, an operation and a value.
    edits: Vec<(StrBytes, i8, Option<StrBytes>)>,
}

impl Handler for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        resources: [{ resource_type: i8, resource_name: string, configs: [{ name: string, value: string }] }],
        validate_only: bool,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let resources = request.resources.into_iter().map(|resource| Resource {
            kind: resource.resource_type,
            name: resource.resource_name,
            edits: resource.configs.into_iter().map(|setting| (setting.name, SET, setting.value)).collect(),
        });
        let results = configure(api, resources.collect(), true, request.validate_only, access).await;
        let responses = results.map(|(resource, outcome)| {
            let response = answer_for!(alter_configs_response::AlterConfigsResourceResponse, &outcome);
            response.with_resource_type(resource.kind).with_resource_name(resource.name)
        });
        call.answer(AlterConfigsResponse::default().with_responses(responses.collect()))
    }
}

impl_answer! { AlterConfigsResponse, errors: responses.error_code }

impl Handler for IncrementalAlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! {
        resources: [{
            resource_type: i8,
            resource_name: string,
            configs: [{ name: string, config_operation: i8, value: string }],
        }],
        validate_only: bool,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let resources = request.resources.into_iter().map(|resource| Resource {
            kind: resource.resource_type,
            name: resource.resource_name,
            edits: resource.configs.into_iter().map(|edit| (edit.name, edit.config_operation, edit.value)).collect(),
        });
        let results = configure(api, resources.collect(), false, request.validate_only, access).await;
        let responses = results.map(|(resource, outcome)| {
            let response = answer_for!(incremental_alter_configs_response::AlterConfigsResourceResponse, &outcome);
            response.with_resource_type(resource.kind).with_resource_name(resource.name)
        });
        call.answer(IncrementalAlterConfigsResponse::default().with_responses(responses.collect()))
    }
}

impl_answer! { IncrementalAlterConfigsResponse, errors: responses.error_code }

async fn configure<E: Env>(
    api: &Api<E>,
    resources: Vec<Resource>,
    replaces: bool,
    validate_only: bool,
    access: &Access,
) -> impl Iterator<Item = (Resource, Result<(), Rejection>)> {
    let resources = without_repeats(resources, |resource| (resource.kind, resource.name.clone()));
    let (mut commands, mut local) = (Vec::new(), Vec::new());
    for (resource, unique) in &resources {
        let allowed = access.require(Operation::AlterConfigs, guarded_as(resource.kind, &resource.name));
        let (name, edits) = (resource.name.to_string(), allowed.and(unique.clone()).and_then(|()| edits(resource)));
        let change = edits.map(|edits| Configure { name, replaces, edits, validate_only });
        match resource.kind {
            TOPIC => commands.push(change.and_then(check_topic).map(Command::ConfigureTopic)),
            GROUP => commands.push(change.map(Command::ConfigureGroup)),
            BROKER => commands.push(change.and_then(|change| check_cordon(api, change)).map(Command::ConfigureBroker)),
            LOGGERS => local.push(change.and_then(|change| configure_loggers(api, &change))),
            other => commands.push(change.and(Err(has_no_settings(other)))),
        }
    }
    let (mut decided, mut local) =
        (api.run_commands(access, commands).await.into_iter().map(|it| it.map(drop)), local.into_iter());
    resources.into_iter().map(move |(resource, _)| {
        let outcome = if resource.kind == LOGGERS { local.next() } else { decided.next() };
        (resource, outcome.expect("each resource has an outcome"))
    })
}

/// The controller knows no broker's paths.
fn check_cordon<E: Env>(api: &Api<E>, change: Configure) -> Result<Configure, Rejection> {
    let (config, edit) = (&api.shard.config, change.edits.get(CORDONED));
    let Some(Edit::Set(value) | Edit::Append(value)) = edit else { return Ok(change) };
    if change.name.parse() == Ok(config.node_id.0) {
        config.check_cordon(value).map_err(|why| invalid(format!("{CORDONED} {why}")))?;
    } else if cordoned_paths(value).next().is_some() {
        return Err(invalid(format!("This is broker {}, and each broker cordons its own paths.", config.node_id.0)));
    }
    Ok(change)
}

fn configure_loggers<E: Env>(api: &Api<E>, change: &Configure) -> Result<(), Rejection> {
    let node = api.shard.config.node_id.0;
    if change.name.parse() != Ok(node) {
        return Err(invalid(format!("This is broker {node}, and each broker sets its own loggers.")));
    }
    if change.replaces || change.edits.values().any(|edit| matches!(edit, Edit::Append(_) | Edit::Subtract(_))) {
        return Err(invalid("A logger's level is set or deleted, by IncrementalAlterConfigs."));
    }
    let levels = change.edits.iter().map(|(target, edit)| match edit {
        Edit::Set(level) => (target.as_str(), Some(level.as_str())),
        _ => (target.as_str(), None),
    });
    logging::change(levels, change.validate_only).map_err(|why| Rejection::new(ErrorCode::InvalidConfig, why))
}

fn check_topic(change: Configure) -> Result<Configure, Rejection> {
    if change.name.is_empty() {
        return Err(invalid("Topics have no defaults of their own: change those of the brokers."));
    }
    check_topic_name(&change.name).map(|()| change)
}

fn edits(resource: &Resource) -> Result<BTreeMap<String, Edit>, Rejection> {
    let mut edits = BTreeMap::new();
    for (key, operation, value) in &resource.edits {
        let edit = match (*operation, value.as_deref().map(str::to_owned)) {
            (DELETE, _) => Edit::Delete,
            (SET, Some(value)) => Edit::Set(value),
            (APPEND, Some(value)) => Edit::Append(value),
            (SUBTRACT, Some(value)) => Edit::Subtract(value),
            (SET | APPEND | SUBTRACT, None) => return Err(invalid(format!("{key:?} has no value."))),
            (other, _) => return Err(invalid(format!("{other} is not an operation on a setting."))),
        };
        if edits.insert(key.to_string(), edit).is_some() {
            return Err(invalid(format!("{key:?} is changed more than once.")));
        }
    }
    Ok(edits)
}
