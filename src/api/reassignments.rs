//! AlterPartitionReassignments, in which a null list of replicas cancels, and ListPartitionReassignments.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, BrokerId,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::convert::{broker_ids, node_ids, topic_name};
use super::forward::{ITEMS_PER_COMMAND, verdicts_of};
use super::prelude::*;
use crate::controller::{Command, Reassignment};
use crate::metadata::{Image, Partition};
use crate::types::{Id, NodeId, PartitionId};

impl Handler for AlterPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! {
        timeout_ms: i32,
        allow_replication_factor_change: bool since 1,
        topics: [{ name: string, partitions: [{ partition_index: i32, replicas: [i32] }] }],
    };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, view): (Self, _) = (call.decode()?, api.shard.view());
        let changes = request.topics.iter().flat_map(|asked| {
            // An unknown topic gets the nil id, which the controller finds unknown too.
            let topic = view.image.topic_named(&asked.name).map_or(Id::default(), |topic| topic.id);
            asked.partitions.iter().map(move |it| Reassignment {
                id: PartitionId { topic, index: it.partition_index },
                to: it.replicas.as_deref().map(node_ids),
            })
        });
        let (changes, may_change_factor) = (Vec::from_iter(changes), request.allow_replication_factor_change);
        let parts = || changes.chunks(ITEMS_PER_COMMAND);
        let commands = parts().map(|part| Ok(Command::Reassign { changes: part.to_vec(), may_change_factor }));
        let outcomes = api.run_commands(access, commands).await;
        let verdicts = outcomes.into_iter().zip(parts()).flat_map(|(outcome, part)| verdicts_of(outcome, part.len()));
        let mut verdicts = Vec::from_iter(verdicts).into_iter();
        api.respond_sized(call, changes.len(), move || {
            let topics = request.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().zip(&mut verdicts).map(|(asked, outcome)| {
                    answer_for!(ReassignablePartitionResponse, &outcome).with_partition_index(asked.partition_index)
                });
                ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
            });
            let response = AlterPartitionReassignmentsResponse::default().with_error_message(None);
            response.with_allow_replication_factor_change(may_change_factor).with_responses(topics.collect())
        })
        .await
    }
}

impl_answer! {
    AlterPartitionReassignmentsResponse, message: error_message,
    errors: error_code, responses.partitions.error_code
}

impl Handler for ListPartitionReassignmentsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { timeout_ms: i32, topics: [{ name: string, partitions: [i32] }] };
    const RULE: Rule = Rule::Cluster(Operation::Describe);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let (request, image): (Self, _) = (call.decode()?, api.shard.view().image.clone());
        let named = request.topics.iter().flatten().map(|topic| topic.partition_indexes.len()).sum::<usize>();
        api.respond_sized(call, named + image.moving().count(), move || list(request, &image)).await
    }
}

impl_answer! { ListPartitionReassignmentsResponse, message: error_message, errors: error_code }

fn list(request: ListPartitionReassignmentsRequest, image: &Image) -> ListPartitionReassignmentsResponse {
    let asked: Option<BTreeSet<_>> = request.topics.map(|topics| {
        let known = topics.into_iter().filter_map(|it| Some((image.topic_named(&it.name)?.id, it.partition_indexes)));
        known.flat_map(|(topic, indexes)| indexes.into_iter().map(move |index| PartitionId { topic, index })).collect()
    });
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for id in image.moving().filter(|id| asked.as_ref().is_none_or(|asked| asked.contains(id))) {
        let (topic, partition) = image.topic(id.topic).zip(image.partition(id)).expect("the index is the image's");
        let those = |test: fn(&Partition, NodeId) -> bool| {
            partition.replicas.iter().filter(|&&node| test(partition, node)).map(|node| BrokerId(node.0)).collect()
        };
        let ongoing = OngoingPartitionReassignment::default()
            .with_partition_index(id.index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(those(Partition::is_adding))
            .with_removing_replicas(those(Partition::is_removing));
        by_topic.entry(&*topic.name).or_default().push(ongoing);
    }
    let topic = |(name, partitions): (&str, _)| {
        OngoingTopicReassignment::default().with_name(topic_name(name)).with_partitions(partitions)
    };
    ListPartitionReassignmentsResponse::default()
        .with_error_message(None)
        .with_topics(by_topic.into_iter().map(topic).collect())
}
