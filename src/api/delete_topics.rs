//! DeleteTopics. From version 6 a topic is named or given by id, but not both.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::shapes::{topic_name, verdict, without_repeats};
use super::{Access, Api};
use crate::controller::{Command, Outcome, Rejection, TopicRef};
use crate::env::Env;
use crate::security::acl::{Operation, Resource};
use crate::types::{ErrorCode, Id};

pub const VERSIONS: RangeInclusive<i16> = 1..=6;
const DISABLED_ERROR_FROM: i16 = 3;

impl<E: Env> Api<E> {
    pub(super) async fn delete_topics(
        &self,
        request: DeleteTopicsRequest,
        version: i16,
        access: &Access,
    ) -> DeleteTopicsResponse {
        let named = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let asked = named.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
        let view = self.shard.view();
        let may_delete_all = access.may(Operation::Delete, Resource::Cluster);
        let is_visible = |name: &str| may_delete_all || access.may(Operation::Describe, Resource::Topic(name));
        let asked = without_repeats(asked, |(name, id): &(Option<TopicName>, Uuid)| {
            match name
                .as_ref()
                .filter(|name| id.is_nil() && is_visible(name))
                .and_then(|name| view.image.topic_named(name))
            {
                Some(topic) => (None, topic.id.0),
                None => (name.clone(), *id),
            }
        });
        let commands = asked.iter().map(|((name, id), unique)| {
            if !self.shard.config.delete_topic_enable {
                let code = if version >= DISABLED_ERROR_FROM {
                    ErrorCode::TopicDeletionDisabled
                } else {
                    ErrorCode::InvalidRequest
                };
                return Err(Rejection::new(code, "The broker has delete.topic.enable=false."));
            }
            unique.clone()?;
            match (name, id.is_nil()) {
                (Some(name), true) => {
                    if !may_delete_all {
                        access.require(Operation::Delete, Resource::Topic(name))?;
                        access.require(Operation::Describe, Resource::Topic(name))?;
                    }
                    Ok(Command::DeleteTopic(TopicRef::Name(name.to_string())))
                }
                (None, false) => {
                    // Also for an id that only the controller knows so far, since no right could be checked for it.
                    if !may_delete_all {
                        let refusal = |code| Rejection::new(code, "No topic that the user may delete has this id.");
                        access.topic_with_id(Operation::Delete, &view, Id(*id)).map_err(refusal)?;
                    }
                    Ok(Command::DeleteTopic(TopicRef::Id(Id(*id))))
                }
                _ => Err(Rejection::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id.")),
            }
        });
        let outcomes = self.run_commands(access, commands).await;
        let results = asked.into_iter().zip(outcomes).map(|((asked, _), outcome)| {
            let (code, message) = verdict(&outcome);
            let (name, id) = match outcome {
                Ok(Outcome::Deleted { id, name }) => (Some(topic_name(&name)), id.0),
                _ => asked,
            };
            DeletableTopicResult::default()
                .with_name(name)
                .with_topic_id(id)
                .with_error_code(code)
                .with_error_message(message)
        });
        DeleteTopicsResponse::default().with_responses(results.collect())
    }
}
