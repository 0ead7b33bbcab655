//! ApiVersions. A version that we do not know is answered in the layout of version 0, so the client can try again.

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::features::{Feature, features};
use super::{Call, Fatal};
use crate::config::BrokerConfig;
use crate::protocol::output::Output;
use crate::protocol::peer;
use crate::types::{ErrorCode, Level};

pub const VERSIONS: RangeInclusive<i16> = 0..=4;
/// Older clients take a supported range that starts at 0 for an error.
const RANGES_FROM_ZERO: i16 = 4;

pub enum Listener {
    Broker {
        epoch: i64,
    },
    /// It also lists the versions of the protocol between nodes that it takes.
    Controller,
}

pub fn serve(
    mut call: Call,
    served: &[(ApiKey, RangeInclusive<i16>)],
    listener: Listener,
    config: &BrokerConfig,
    level: Level,
) -> Result<Output, Fatal> {
    let mut response = ApiVersionsResponse::default();
    if !VERSIONS.contains(&call.version) {
        call.version = 0;
        response.error_code = ErrorCode::UnsupportedVersion.code();
        response.api_keys.push(advertised(ApiKey::ApiVersions, &VERSIONS));
    } else if call.version >= 3 && !names_its_software(&call.decode()?) {
        response.error_code = ErrorCode::InvalidRequest.code();
    } else {
        response.api_keys = served.iter().map(|(api, versions)| advertised(*api, versions)).collect();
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

fn advertised(api: ApiKey, versions: &RangeInclusive<i16>) -> ApiVersion {
    // As in Kafka 4: older librdkafka stops compressing unless Produce is offered from 0, though it never sends that.
    let oldest = if api == ApiKey::Produce { 0 } else { *versions.start() };
    ApiVersion::default().with_api_key(api as i16).with_min_version(oldest).with_max_version(*versions.end())
}

fn names_its_software(request: &ApiVersionsRequest) -> bool {
    [&request.client_software_name, &request.client_software_version].into_iter().all(|word| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.starts_with(is_edge) && word.ends_with(is_edge) && word.chars().all(|c| is_edge(c) || c == '.' || c == '-')
    })
}
