//! The few of Kafka's requests that a controller listener answers, for tools that look at the quorum.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{ApiKey, BrokerId, DescribeClusterRequest, DescribeClusterResponse};
use tracing::info;

use super::describe_cluster::CONTROLLERS;
use super::rules::{self, Rule};
use super::shapes::{broker_id, text};
use super::{
    Access, Call, Fatal, api_versions, describe_cluster, describe_quorum, sasl_authenticate, sasl_handshake, voters,
};
use crate::config::ClusterConfig;
use crate::controller::quorum::Quorum;
use crate::controller::service::Service;
use crate::env::Env;
use crate::protocol::output::Output;
use crate::security::acl::{Operation, Resource};
use crate::security::audit::Occasion;
use crate::security::sasl::Refusal;
use crate::types::ErrorCode;

const SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
    (ApiKey::ApiVersions, api_versions::VERSIONS),
    (ApiKey::SaslHandshake, sasl_handshake::VERSIONS),
    (ApiKey::SaslAuthenticate, sasl_authenticate::VERSIONS),
    (ApiKey::DescribeQuorum, describe_quorum::VERSIONS),
    (ApiKey::DescribeCluster, describe_cluster::VERSIONS),
    (ApiKey::AddRaftVoter, voters::VERSIONS),
    (ApiKey::RemoveRaftVoter, voters::VERSIONS),
];

pub async fn serve_as_controller<E: Env>(
    controller: &Service<E>,
    call: Call,
    user: &str,
    peer: IpAddr,
) -> Result<Output, Fatal> {
    let (cluster, quorum, image) = (&controller.config.cluster, &controller.quorum, controller.quorum.image());
    let access = Access::new(&controller.config, &image, user, peer);
    access.occasion.set(Occasion::Request(call.api));
    // As in Kafka, the controllers' addresses are only for those who may change the cluster.
    let rule =
        if call.api == ApiKey::DescribeCluster { Some(Rule::Cluster(Operation::Alter)) } else { rules::rule(call.api) };
    if let Some(refusal) = rules::refusal(&call, rule, &access)? {
        return Ok(refusal);
    }
    match call.api {
        ApiKey::ApiVersions => {
            api_versions::serve(call, SERVED, api_versions::Listener::Controller, &controller.config, image.level)
        }
        ApiKey::SaslHandshake => sasl_handshake::serve(&call, None).map(|(out, _)| out),
        ApiKey::SaslAuthenticate => sasl_authenticate::answer(&call, Err(Refusal::OutOfTurn)),
        ApiKey::DescribeQuorum => {
            let (status, now_ms) = (controller.status().ok_or_else(|| quorum.status()), controller.env.wall_ms());
            call.answer(describe_quorum::describe(
                &call.decode()?,
                call.version,
                (cluster, &image),
                status.as_ref(),
                now_ms,
            ))
        }
        ApiKey::DescribeCluster => call.answer(describe_controllers(&call.decode()?, cluster, quorum, &access)),
        ApiKey::AddRaftVoter | ApiKey::RemoveRaftVoter => {
            let carry_out = async |change| {
                info!("{:?} asks to change the voters: {change:?}", access.subject.principal);
                controller.change_voters(change).await
            };
            voters::serve(&call, &image, carry_out).await
        }
        other => Err(Fatal::NotServed { key: other as i16, version: call.version }),
    }
}

fn describe_controllers<E: Env>(
    request: &DescribeClusterRequest,
    cluster: &ClusterConfig,
    quorum: &Quorum<E>,
    access: &Access,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != CONTROLLERS {
        let response = response.with_error_code(ErrorCode::MismatchedEndpointType.code());
        return response.with_error_message(Some("This endpoint is a controller's.".into()));
    }
    let voters = describe_quorum::addresses(cluster, &quorum.image()).into_iter().map(|(node, address)| {
        let described = DescribeClusterBroker::default().with_broker_id(BrokerId(node.0));
        described.with_host(text(&address.host)).with_port(address.port.into())
    });
    let operations = access.listed(request.include_cluster_authorized_operations, Resource::Cluster);
    response
        .with_endpoint_type(CONTROLLERS)
        .with_cluster_id(text(&quorum.image().founding.cluster_id))
        .with_controller_id(broker_id(quorum.leader()))
        .with_brokers(voters.collect())
        .with_cluster_authorized_operations(operations)
}
