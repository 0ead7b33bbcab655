//! ListConfigResources. Version 0 lists only subscriptions to clients' metrics, of which there are none.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::describe_configs::{BROKER, GROUP, LOGGERS, TOPIC};
use super::{Api, Call, Fatal};
use crate::env::Env;
use crate::protocol::output::Output;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;
const CLIENT_METRICS: i8 = 16;
const KINDS: [i8; 5] = [TOPIC, BROKER, LOGGERS, CLIENT_METRICS, GROUP];

impl<E: Env> Api<E> {
    pub(super) async fn list_config_resources(&self, call: Call) -> Result<Output, Fatal> {
        let (request, image): (ListConfigResourcesRequest, _) = (call.decode()?, self.shard.view().image.clone());
        let (asked, lists_all) = (request.resource_types, call.version > 0);
        if !asked.iter().all(|kind| KINDS.contains(kind)) {
            return call
                .answer(ListConfigResourcesResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code()));
        }
        self.respond_sized(call, image.partition_count() + image.group_overrides.len(), move || {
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
}
