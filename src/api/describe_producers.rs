//! DescribeProducers. Any replica answers, with what its own log says.

use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, ProducerId};

use super::convert::once_each;
use super::prelude::*;
use crate::controller::check_topic_name;
use crate::shard::ListProducers;
use crate::storage::ProducerSummary;

impl Handler for DescribeProducersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { topics: [{ name: string, partition_indexes: [i32] }] };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (mut request, view): (Self, _) = (call.decode()?, api.shard.view());
        // Or a short request could ask for a long list again and again.
        let mut is_first = once_each();
        request.topics.iter_mut().for_each(|it| it.partition_indexes.retain(|&index| is_first(&it.name, index)));
        let queries = request.topics.iter().flat_map(|asked| {
            let named = check_topic_name(&asked.name).map_err(|rejection| rejection.code);
            let topic = named.and_then(|()| access.topic_named(Operation::Read, &view, &asked.name));
            asked.partition_indexes.iter().map(move |&index| topic?.route(index).map(|route| (route.shard, route.id)))
        });
        let lists: Vec<_> = api.ask_owners(queries, ListProducers).await.collect();
        let entries = lists.len() + lists.iter().flatten().map(Vec::len).sum::<usize>();
        let build = move || {
            let mut lists = lists.into_iter();
            let topics = request.topics.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.into_iter().zip(&mut lists).map(answer);
                TopicResponse::default().with_name(topic.name).with_partitions(partitions.collect())
            });
            DescribeProducersResponse::default().with_topics(topics.collect())
        };
        api.respond_sized(call, entries, build).await
    }
}

impl_answer! { DescribeProducersResponse, errors: topics.partitions.error_code }

fn answer((index, list): (i32, Result<Vec<ProducerSummary>, ErrorCode>)) -> PartitionResponse {
    let state = |producer: ProducerSummary| {
        ProducerState::default()
            .with_producer_id(ProducerId(producer.id))
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence.unwrap_or(-1))
            .with_last_timestamp(producer.last_timestamp.unwrap_or(-1))
            .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
            .with_current_txn_start_offset(producer.open_since.map_or(-1, |first| first.0))
    };
    let answer = PartitionResponse::default().with_partition_index(index);
    match list {
        Ok(list) => answer.with_active_producers(list.into_iter().map(state).collect()),
        Err(code) => answer.with_error_code(code.code()),
    }
}
