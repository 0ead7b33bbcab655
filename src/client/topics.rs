//! Creating topics.

use anyhow::{Context, Result};
use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;

use super::Cluster;
use super::failure::accepted;
use crate::types::ErrorCode;

/// `None` if the topic is there already and `may_exist`.
pub fn create(
    cluster: &mut Cluster,
    topic: CreatableTopic,
    settings: impl IntoIterator<Item = (String, String)>,
    may_exist: bool,
) -> Result<Option<CreatableTopicResult>> {
    let setting = |(key, value): (String, String)| {
        CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
    };
    let (name, topic) = (topic.name.to_string(), topic.with_configs(settings.into_iter().map(setting).collect()));
    let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(cluster.timeout_ms());
    let result = cluster.call_any(&request)?.topics.pop().context("the broker says nothing of the topic")?;
    if may_exist && result.error_code == ErrorCode::TopicAlreadyExists.code() {
        return Ok(None);
    }
    accepted(result.error_code, result.error_message.as_deref())
        .with_context(|| format!("cannot create topic {name}"))?;
    Ok(Some(result))
}
