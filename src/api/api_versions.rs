//! ApiVersions. A version that we do not know is answered in the layout of version 0, so the client can try again.

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{Call, Fatal};
use crate::protocol::output::Output;
use crate::types::ErrorCode;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;
const TRANSACTION_FEATURE: &str = "transaction.version";

#[derive(Clone, Copy)]
pub struct Features {
    /// Clients keep the levels with the highest epoch that they have seen. A level changes only with a restart.
    pub broker_epoch: i64,
    pub transaction_version: i16,
}

pub fn serve(
    mut call: Call,
    served: &[(ApiKey, RangeInclusive<i16>)],
    features: Option<Features>,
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
        if let Some(Features { broker_epoch, transaction_version: level }) = features {
            let supported = SupportedFeatureKey::default().with_name(TRANSACTION_FEATURE.into());
            response.supported_features.push(supported.with_min_version(1).with_max_version(2));
            let finalized = FinalizedFeatureKey::default().with_name(TRANSACTION_FEATURE.into());
            response.finalized_features.push(finalized.with_min_version_level(level).with_max_version_level(level));
            response.finalized_features_epoch = broker_epoch;
        }
    }
    call.answer(response)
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
