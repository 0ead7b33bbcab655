//! ApiVersions. A version that we do not know is answered in the layout of version 0, so the client can try again.

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::features::{Feature, features};
use super::prelude::*;
use super::{SERVED, Spec};
use crate::config::BrokerConfig;
use crate::controller::service::Service;
use crate::protocol::peer;
use crate::types::Level;

/// Older clients take a supported range that starts at 0 for an error.
const RANGES_FROM_ZERO: i16 = 4;

enum Listener {
    Broker {
        epoch: i64,
    },
    /// It also lists the versions of the protocol between nodes that it takes.
    Controller,
}

impl Handler for ApiVersionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=4;
    const SHAPE: Shape = shape! { client_software_name: string since 3, client_software_version: string since 3 };
    const RULE: Rule = Rule::Open;
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, _: &Access) -> Result<Output, Fatal> {
        api.api_versions(call)
    }

    async fn serve_as_controller<E: Env>(controller: &Service<E>, call: Call, _: &Access) -> Result<Output, Fatal> {
        let served = SERVED.iter().filter(|spec| spec.is_for_controllers);
        serve(call, served, Listener::Controller, &controller.config, controller.quorum.image().level)
    }
}

impl_answer! { ApiVersionsResponse, errors: error_code }

impl<E: Env> Api<E> {
    /// Also served before authentication, when there is nobody to charge it to.
    pub fn api_versions(&self, call: Call) -> Result<Output, Fatal> {
        let listener = Listener::Broker { epoch: self.shard.broker_epoch };
        serve(call, SERVED.iter(), listener, &self.shard.config, self.shard.view().image.level)
    }
}

fn serve(
    mut call: Call,
    served: impl Iterator<Item = &'static Spec>,
    listener: Listener,
    config: &BrokerConfig,
    level: Level,
) -> Result<Output, Fatal> {
    let mut response = ApiVersionsResponse::default();
    if !ApiVersionsRequest::VERSIONS.contains(&call.version) {
        call.version = 0;
        response.error_code = ErrorCode::UnsupportedVersion.code();
        response.api_keys.push(advertised(&Spec::of::<ApiVersionsRequest>()));
    } else if call.version >= 3 && !names_its_software(&call.decode()?) {
        response.error_code = ErrorCode::InvalidRequest.code();
    } else {
        response.api_keys = served.map(advertised).collect();
        // Clients keep the levels with the highest epoch that they have seen. Only ours changes without a restart.
        response.finalized_features_epoch = (level.number() - 1).into();
        match listener {
            Listener::Broker { epoch } => response.finalized_features_epoch += epoch,
            Listener::Controller => {
                let [oldest, newest] = [level, config.cluster.max_level].map(|level| level.formats().protocol);
                let between_nodes = ApiVersion::default().with_api_key(peer::API_KEY);
                response.api_keys.push(between_nodes.with_min_version(oldest).with_max_version(newest));
            }
        }
        features(config, level).into_iter().for_each(|feature| show(feature, call.version, &mut response));
    }
    call.answer(response)
}

fn show(Feature { name, supported, finalized, .. }: Feature, version: i16, response: &mut ApiVersionsResponse) {
    let (min, max) = supported.into_inner();
    if min > 0 || version >= RANGES_FROM_ZERO {
        let shown = SupportedFeatureKey::default().with_name(name.into());
        response.supported_features.push(shown.with_min_version(min).with_max_version(max));
    }
    if finalized > 0 {
        let shown = FinalizedFeatureKey::default().with_name(name.into());
        response.finalized_features.push(shown.with_min_version_level(finalized).with_max_version_level(finalized));
    }
}

fn advertised(Spec { key, versions, .. }: &Spec) -> ApiVersion {
    // As in Kafka 4: older librdkafka stops compressing unless Produce is offered from 0, though it never sends that.
    let oldest = if *key == ApiKey::Produce as i16 { 0 } else { *versions.start() };
    ApiVersion::default().with_api_key(*key).with_min_version(oldest).with_max_version(*versions.end())
}

fn names_its_software(request: &ApiVersionsRequest) -> bool {
    [&request.client_software_name, &request.client_software_version].into_iter().all(|word| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.starts_with(is_edge) && word.ends_with(is_edge) && word.chars().all(|c| is_edge(c) || c == '.' || c == '-')
    })
}
