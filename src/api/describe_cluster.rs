//! DescribeCluster. A broker's listener describes brokers only, and from version 2 the fenced ones on request.

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::convert::{broker_id, text};
use super::describe_quorum::addresses;
use super::listener_view::ListenerView;
use super::prelude::*;
use crate::controller::Rejection;
use crate::controller::service::Service;
use crate::metadata::{BrokerState, Image};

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
        if request.endpoint_type != BROKERS {
            let is_known = request.endpoint_type == CONTROLLERS;
            let code = if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
            return call.refuse::<Self>(Rejection::new(code, "This endpoint is a broker's."));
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
        let controller = ListenerView::of(&view.image, &caller.listener).controller(api.shard.config.node_id);
        let response = describe(&request, &view.image, access);
        call.answer(response.with_controller_id(controller).with_brokers(brokers.collect()))
    }

    async fn serve_as_controller<E: Env>(at: &Service<E>, call: Call, access: &Access) -> Result<Output, Fatal> {
        let (request, image): (Self, _) = (call.decode()?, at.quorum.image());
        if request.endpoint_type != CONTROLLERS {
            let why = Rejection::new(ErrorCode::MismatchedEndpointType, "This endpoint is a controller's.");
            return call.refuse::<Self>(why);
        }
        let voters = addresses(&at.config.cluster, &image).into_iter().map(|(node, address)| {
            let described = DescribeClusterBroker::default().with_broker_id(BrokerId(node.0));
            described.with_host(text(&address.host)).with_port(address.port.into())
        });
        let response = describe(&request, &image, access).with_endpoint_type(CONTROLLERS);
        call.answer(response.with_controller_id(broker_id(at.quorum.leader())).with_brokers(voters.collect()))
    }
}

impl_answer! { DescribeClusterResponse, message: error_message, errors: error_code }

fn describe(request: &DescribeClusterRequest, image: &Image, access: &Access) -> DescribeClusterResponse {
    let operations = access.listed(request.include_cluster_authorized_operations, Resource::Cluster);
    let response = DescribeClusterResponse::default().with_cluster_id(text(&image.identity.cluster_id));
    response.with_cluster_authorized_operations(operations)
}
