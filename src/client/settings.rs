//! Reading and changing the settings of topics, brokers and groups.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::{Request, StrBytes};

use super::Cluster;
use super::failure::accepted;
use super::layout::{Node, text};
use crate::types::ErrorCode;

const SET: i8 = 0;
const DELETE: i8 = 1;
/// Keeps a request within a broker's limit on array items.
const TOPICS_PER_REQUEST: usize = 5_000;

#[derive(Clone)]
pub enum Resource {
    Topic(String),
    Broker(Node),
    ClusterDefault,
    Loggers(Node),
    Group(String),
}

impl Resource {
    fn kind_and_name(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(node) => (4, node.to_string().into()),
            Self::ClusterDefault => (4, StrBytes::default()),
            Self::Loggers(node) => (8, node.to_string().into()),
            Self::Group(name) => (32, text(name)),
        }
    }

    fn asked(&self, keys: Option<Vec<StrBytes>>) -> DescribeConfigsResource {
        let (kind, name) = self.kind_and_name();
        let asked = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        asked.with_configuration_keys(keys)
    }

    fn edited(&self, edits: &[Edit]) -> AlterConfigsResource {
        let edit = |(key, value): &Edit| {
            let edit = AlterableConfig::default().with_name(text(key)).with_value(value.as_deref().map(text));
            edit.with_config_operation(if value.is_some() { SET } else { DELETE })
        };
        let (kind, name) = self.kind_and_name();
        let edited = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        edited.with_configs(edits.iter().map(edit).collect())
    }

    /// Only a broker itself knows its settings.
    fn call<R: Request>(&self, cluster: &mut Cluster, request: &R) -> Result<R::Response> {
        match *self {
            Self::Broker(node) | Self::Loggers(node) => cluster.call(node, request),
            _ => cluster.call_any(request),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Broker(node) => write!(f, "broker {node}"),
            Self::ClusterDefault => write!(f, "the cluster's defaults"),
            Self::Loggers(node) => write!(f, "the loggers of broker {node}"),
            Self::Group(name) => write!(f, "group {name}"),
        }
    }
}

pub struct Setting {
    pub key: String,
    /// `None` also for a secret.
    pub value: Option<String>,
    pub source: &'static str,
    pub is_read_only: bool,
}

pub const DEFAULT_SOURCE: &str = "default";

/// A key with its new value, or with `None` to unset it.
pub type Edit = (String, Option<String>);

pub fn describe(cluster: &mut Cluster, resource: &Resource) -> Result<Vec<Setting>> {
    let request = DescribeConfigsRequest::default().with_resources(vec![resource.asked(None)]);
    let result = resource.call(cluster, &request)?.results.pop().context("the broker describes nothing")?;
    settings_in(result).with_context(|| format!("cannot read the settings of {resource}"))
}

/// One setting of many topics. Those that have just been deleted are left out.
pub fn of_topics(
    cluster: &mut Cluster,
    topics: impl IntoIterator<Item: AsRef<str>>,
    key: &str,
) -> Result<BTreeMap<String, String>> {
    let asked = topics.into_iter().map(|name| Resource::Topic(name.as_ref().to_owned()).asked(Some(vec![text(key)])));
    let mut values = BTreeMap::new();
    for asked in asked.collect::<Vec<_>>().chunks(TOPICS_PER_REQUEST) {
        let results = cluster.call_any(&DescribeConfigsRequest::default().with_resources(asked.to_vec()))?.results;
        for result in results.into_iter().filter(|r| r.error_code != ErrorCode::UnknownTopicOrPartition.code()) {
            let name = result.resource_name.to_string();
            let settings = settings_in(result).with_context(|| format!("cannot read the settings of topic {name}"))?;
            values.extend(settings.into_iter().find_map(|setting| setting.value).map(|value| (name, value)));
        }
    }
    Ok(values)
}

/// Makes all of the edits or none.
pub fn alter(cluster: &mut Cluster, resource: &Resource, edits: &[Edit], validate_only: bool) -> Result<()> {
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.edited(edits)])
        .with_validate_only(validate_only);
    let responses = resource.call(cluster, &request)?.responses;
    let verdict = responses.iter().try_for_each(|r| accepted(r.error_code, r.error_message.as_deref()));
    verdict.with_context(|| format!("cannot change the settings of {resource}"))
}

fn settings_in(result: DescribeConfigsResult) -> Result<Vec<Setting>> {
    accepted(result.error_code, result.error_message.as_deref())?;
    let settings = result.configs.into_iter().map(|config| Setting {
        key: config.name.to_string(),
        value: config.value.as_deref().map(str::to_owned),
        source: match config.config_source {
            1 => "topic",
            2 => "broker",
            3 => "cluster",
            4 => "file",
            5 => DEFAULT_SOURCE,
            6 => "logger",
            8 => "group",
            _ => "unknown",
        },
        is_read_only: config.read_only,
    });
    let mut settings: Vec<_> = settings.collect();
    settings.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(settings)
}
