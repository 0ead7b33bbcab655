//! ListConfigResources. Version 0 lists only subscriptions to clients' metrics, of which there are none.

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::describe_configs::{BROKER, GROUP, LOGGERS, TOPIC};
use super::prelude::*;

const CLIENT_METRICS: i8 = 16;
const KINDS: [i8; 5] = [TOPIC, BROKER, LOGGERS, CLIENT_METRICS, GROUP];

impl Handler for ListConfigResourcesRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const SHAPE: Shape = shape! { resource_types: [i8] since 1 };
    const RULE: Rule = Rule::Cluster(Operation::DescribeConfigs);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        let (request, image): (Self, _) = (call.decode()?, api.shard.view().image.clone());
        let (asked, lists_all) = (request.resource_types, call.version > 0);
        if !asked.iter().all(|kind| KINDS.contains(kind)) {
            return call
                .answer(ListConfigResourcesResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code()));
        }
        api.respond_sized(call, image.partition_count() + image.group_overrides.len(), move || {
            let kinds = KINDS.into_iter().filter(|kind| lists_all && (asked.is_empty() || asked.contains(kind)));
            let resources = kinds.flat_map(|kind| {
                let names: Vec<String> = match kind {
                    TOPIC => image.topics().map(|topic| topic.name.to_string()).collect(),
                    BROKER | LOGGERS => image.brokers.keys().map(|node| node.0.to_string()).collect(),
                    GROUP => image.group_overrides.keys().cloned().collect(),
                    _ => Vec::new(),
                };
                names
                    .into_iter()
                    .map(move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(name.into()))
            });
            ListConfigResourcesResponse::default().with_config_resources(resources.collect())
        })
        .await
    }

    fn refusal(_: &Call, code: i16, _: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(ListConfigResourcesResponse::default().with_error_code(code))
    }
}

impl_answer! { ListConfigResourcesResponse, errors: error_code }
