//! DescribeConfigs, for topics, groups, this broker and its loggers. An empty broker name asks for the cluster's dynamic defaults.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::convert::{invalid, without_repeats};
use super::prelude::*;
use crate::config::{BrokerConfig, Described, Synonym};
use crate::controller::{Rejection, check_topic_name};
use crate::logging;
use crate::metadata::{Image, Topic};

/// About how many settings a topic has.
pub const ENTRIES_PER_TOPIC: usize = 40;
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const LOGGERS: i8 = 8;
pub const GROUP: i8 = 32;

impl Handler for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;
    const SHAPE: Shape = shape! {
        resources: [{ resource_type: i8, resource_name: string, configuration_keys: [string] }],
        include_synonyms: bool,
        include_documentation: bool since 3,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let (view, access) = (api.shard.view(), access.detached());
        api.respond_sized(call, request.resources.len() * ENTRIES_PER_TOPIC, move || {
            let resources = without_repeats(request.resources, |r| (r.resource_type, r.resource_name.clone()));
            let results = resources.into_iter().map(|(resource, _)| {
                let (kind, name) = (resource.resource_type, &resource.resource_name);
                let allowed = access.require(Operation::DescribeConfigs, guarded_as(kind, name));
                let settings = allowed.and_then(|()| settings_of(kind, name, &view.image, &view.config));
                let result = answer_for!(DescribeConfigsResult, &settings);
                let keys: HashSet<&str> = resource.configuration_keys.iter().flatten().map(|key| &**key).collect();
                let asked = settings.into_iter().flatten().filter(|it| keys.is_empty() || keys.contains(&*it.name));
                let configs = asked.map(|it| describe(it, request.include_synonyms, request.include_documentation));
                result.with_configs(configs.collect()).with_resource_type(kind).with_resource_name(name.clone())
            });
            DescribeConfigsResponse::default().with_results(results.collect())
        })
        .await
    }
}

impl_answer! { DescribeConfigsResponse, errors: results.error_code }

/// The resource whose ACLs guard these settings.
pub(super) fn guarded_as(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => Resource::Cluster,
    }
}

pub(super) fn has_no_settings(kind: i8) -> Rejection {
    invalid(format!("Resources of type {kind} have no settings here."))
}

fn settings_of(kind: i8, name: &str, image: &Image, config: &BrokerConfig) -> Result<Vec<Described>, Rejection> {
    let node = config.node_id.0;
    match kind {
        TOPIC => {
            check_topic_name(name)?;
            let topic = image.topic_named(name).ok_or_else(Rejection::unknown_topic)?;
            let mut overrides = BTreeMap::clone(&topic.overrides);
            if Topic::is_internal(name) && config.topic_config(&overrides).acks_from_memory {
                overrides.insert("ack.durability".into(), "disk".into());
            }
            Ok(config.describe_topic(&overrides))
        }
        GROUP if name.is_empty() => Err(invalid("The group id is empty.")),
        GROUP => Ok(config.describe_group(image.group_overrides.get(name).map(AsRef::as_ref))),
        BROKER if name.is_empty() => Ok(config.describe_cluster_defaults()),
        BROKER if name.parse() == Ok(node) => Ok(config.describe_broker()),
        LOGGERS if name.parse() == Ok(node) => Ok(logging::levels().into_iter().map(Described::logger).collect()),
        BROKER | LOGGERS => Err(invalid(format!("This is broker {node}, not {name:?}."))),
        other => Err(has_no_settings(other)),
    }
}

fn describe(setting: Described, with_synonyms: bool, with_documentation: bool) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }| {
        DescribeConfigsSynonym::default().with_name(name.into()).with_value(value.map(Into::into)).with_source(source)
    };
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into_owned().into())
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source)
        .with_is_sensitive(setting.sensitive)
        .with_synonyms(setting.synonyms.into_iter().filter(|_| with_synonyms).map(synonym).collect())
        .with_config_type(setting.kind)
        .with_documentation(with_documentation.then(|| setting.documentation.into()))
}
