//! DescribeCluster. A broker's listener describes brokers only, and from version 2 the fenced ones on request.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::audience::Audience;
use super::shapes::text;
use super::{Access, Api};
use crate::env::Env;
use crate::metadata::BrokerState;
use crate::security::acl::Resource;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;
const BROKERS: i8 = 1;
pub const CONTROLLERS: i8 = 2;

impl<E: Env> Api<E> {
    pub(super) fn describe_cluster(
        &self,
        request: &DescribeClusterRequest,
        listener: &str,
        access: &Access,
    ) -> DescribeClusterResponse {
        let response = DescribeClusterResponse::default();
        if request.endpoint_type != BROKERS {
            let is_known = request.endpoint_type == CONTROLLERS;
            let code = if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
            return response
                .with_error_code(code.code())
                .with_error_message(Some("This endpoint is a broker's.".into()));
        }
        let view = self.shard.view();
        let brokers = view.image.brokers.values().filter_map(|broker| {
            let (endpoint, is_fenced) = (broker.endpoint_on(listener)?, broker.state == BrokerState::Fenced);
            (request.include_fenced_brokers || !is_fenced).then(|| {
                DescribeClusterBroker::default()
                    .with_broker_id(BrokerId(broker.id.0))
                    .with_host(text(&endpoint.host))
                    .with_port(endpoint.port.into())
                    .with_rack(broker.rack.as_deref().map(text))
                    .with_is_fenced(is_fenced)
            })
        });
        let operations = access.listed(request.include_cluster_authorized_operations, Resource::Cluster);
        response
            .with_cluster_id(text(&view.image.founding.cluster_id))
            .with_controller_id(Audience::of(&view.image, listener).controller(self.shard.config.node_id))
            .with_brokers(brokers.collect())
            .with_cluster_authorized_operations(operations)
    }
}
