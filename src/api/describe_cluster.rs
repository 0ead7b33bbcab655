//! DescribeCluster. A broker's listener describes brokers only, and from version 2 the fenced ones on request.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::convert::{broker_id, text};
use super::describe_quorum::addresses;
use super::listener_view::ListenerView;
use super::prelude::*;
use crate::controller::service::Service;
use crate::metadata::BrokerState;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 since 1,
        include_fenced_brokers: bool since 2,
    };
    const RULE: Rule = Rule::Open;
    /// As in Kafka, the controllers' addresses are only for those who may change the cluster.
    const CONTROLLER_RULE: Option<Rule> = Some(Rule::Cluster(Operation::Alter));

    async fn serve<E: Env>(api: &Api<E>, call: Call, caller: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let response = DescribeClusterResponse::default();
        if request.endpoint_type != BROKERS {
            let is_known = request.endpoint_type == CONTROLLERS;
            let code = if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
            return call.answer(
                response.with_error_code(code.code()).with_error_message(Some("This endpoint is a broker's.".into())),
            );
        }
        let view = api.shard.view();
        let brokers = view.image.brokers.values().filter_map(|broker| {
            let (endpoint, is_fenced) = (broker.endpoint_on(&caller.listener)?, broker.state == BrokerState::Fenced);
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
        call.answer(
            response
                .with_cluster_id(text(&view.image.identity.cluster_id))
                .with_controller_id(
                    ListenerView::of(&view.image, &caller.listener).controller(api.shard.config.node_id),
                )
                .with_brokers(brokers.collect())
                .with_cluster_authorized_operations(operations),
        )
    }

    async fn serve_as_controller<E: Env>(
        controller: &Service<E>,
        call: Call,
        access: &Access,
    ) -> Result<Output, Fatal> {
        let (request, image): (Self, _) = (call.decode()?, controller.quorum.image());
        let response = DescribeClusterResponse::default();
        if request.endpoint_type != CONTROLLERS {
            let response = response.with_error_code(ErrorCode::MismatchedEndpointType.code());
            return call.answer(response.with_error_message(Some("This endpoint is a controller's.".into())));
        }
        let voters = addresses(&controller.config.cluster, &image).into_iter().map(|(node, address)| {
            let described = DescribeClusterBroker::default().with_broker_id(BrokerId(node.0));
            described.with_host(text(&address.host)).with_port(address.port.into())
        });
        let operations = access.listed(request.include_cluster_authorized_operations, Resource::Cluster);
        call.answer(
            response
                .with_endpoint_type(CONTROLLERS)
                .with_cluster_id(text(&image.identity.cluster_id))
                .with_controller_id(broker_id(controller.quorum.leader()))
                .with_brokers(voters.collect())
                .with_cluster_authorized_operations(operations),
        )
    }

    fn refusal(_: &Call, code: i16, message: Option<StrBytes>) -> Result<Self::Response, Fatal> {
        Ok(DescribeClusterResponse::default().with_error_code(code).with_error_message(message))
    }
}

impl_answer! { DescribeClusterResponse, throttle: throttle_time_ms, errors: error_code }
