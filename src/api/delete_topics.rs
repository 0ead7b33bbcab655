//! DeleteTopics. From version 6 a topic is named or given by id, but not both.

use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use uuid::Uuid;

use super::convert::{invalid, topic_name, without_repeats};
use super::prelude::*;
use crate::controller::{Command, Outcome, Rejection, TopicRef};
use crate::types::Id;

const DISABLED_ERROR_FROM: i16 = 3;

impl Handler for DeleteTopicsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=6;
    const SHAPE: Shape = shape! {
        topics: [{ name: string, topic_id: uuid }] since 6,
        topic_names: [string] until 5,
        timeout_ms: i32,
    };
    const RULE: Rule = Rule::EachResource;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let named = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let asked = named.chain(request.topics.into_iter().map(|topic| (topic.name, topic.topic_id))).collect();
        let view = api.shard.view();
        let may_delete_all = access.may(Operation::Delete, Resource::Cluster);
        let is_visible = |name: &str| may_delete_all || access.may(Operation::Describe, Resource::Topic(name));
        let asked = without_repeats(asked, |(name, id): &(Option<TopicName>, Uuid)| {
            let visible = name.as_ref().filter(|name| id.is_nil() && is_visible(name));
            let known = visible.and_then(|name| view.image.topic_named(name));
            known.map_or((name.clone(), *id), |topic| (None, topic.id.0))
        });
        let commands = asked.iter().map(|((name, id), unique)| {
            if !api.shard.config.delete_topic_enable {
                let code = match version {
                    DISABLED_ERROR_FROM.. => ErrorCode::TopicDeletionDisabled,
                    _ => ErrorCode::InvalidRequest,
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
                _ => Err(invalid("Give either a topic's name or its id.")),
            }
        });
        let outcomes = api.run_commands(access, commands).await;
        let results = asked.into_iter().zip(outcomes).map(|((asked, _), outcome)| {
            let result = answer_for!(DeletableTopicResult, &outcome);
            let (name, id) = match outcome {
                Ok(Outcome::Deleted { id, name }) => (Some(topic_name(&name)), id.0),
                _ => asked,
            };
            result.with_name(name).with_topic_id(id)
        });
        call.answer(DeleteTopicsResponse::default().with_responses(results.collect()))
    }
}

impl_answer! { DeleteTopicsResponse, errors: responses.error_code }
