//! Features as ApiVersions shows them, and UpdateFeatures. A request succeeds or fails as a whole.
//!
//! Only `bobbin.version` can be changed. Kafka's own features say what clients and tools may count on.

use std::collections::BTreeSet;

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::convert::invalid;
use super::prelude::*;
use crate::config::BrokerConfig;
use crate::controller::{Command, Finalize, Rejection};
use crate::types::Level;

/// 4.0-IV3, which the tools of every Kafka 4 can name.
const METADATA_VERSION: i16 = 25;
const UPGRADE: i8 = 1;
const DOWNGRADES: RangeInclusive<i8> = 2..=3;

pub struct Feature {
    pub name: &'static str,
    pub supported: RangeInclusive<i16>,
    /// 0 is off.
    pub finalized: i16,
    /// Why a request cannot change it.
    fixed_by: Option<&'static str>,
}

pub fn features(config: &BrokerConfig, level: Level) -> [Feature; 5] {
    let feature = |name, supported, finalized, fixed_by| Feature { name, supported, finalized, fixed_by };
    let newest = config.cluster.max_level;
    let (constant, setting) = (Some("It has one level here."), Some("It is a setting of each broker here."));
    [
        feature(Level::FEATURE, Level::OLDEST.number()..=newest.number(), level.number(), None),
        feature("group.version", 1..=1, 1, constant),
        feature("kraft.version", 0..=1, 1, constant),
        feature("metadata.version", METADATA_VERSION..=METADATA_VERSION, METADATA_VERSION, constant),
        feature("transaction.version", 1..=2, config.transactions.version, setting),
    ]
}

impl Handler for UpdateFeaturesRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        timeout_ms: i32,
        feature_updates: [{
            feature: string,
            max_version_level: i16,
            allow_downgrade: bool until 0,
            upgrade_type: i8 since 1,
        }],
        validate_only: bool since 1,
    };
    const RULE: Rule = Rule::Cluster(Operation::Alter);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let (request, version): (Self, _) = (call.decode()?, call.version);
        let known = features(&api.shard.config, api.shard.view().image.level);
        let outcome = match wanted_level(&request.feature_updates, version, &known) {
            Ok(Some(level)) => {
                let command = Command::Finalize(Finalize { level, validate_only: request.validate_only });
                api.forward(access, command).await.map(drop)
            }
            other => other.map(drop),
        };
        let listed = request.feature_updates.into_iter().filter(|_| version <= 1 && outcome.is_ok());
        let results =
            listed.map(|it| UpdatableFeatureResult::default().with_feature(it.feature).with_error_message(None));
        call.answer(answer_for!(UpdateFeaturesResponse, &outcome).with_results(results.collect()))
    }
}

impl_answer! { UpdateFeaturesResponse, message: error_message, errors: error_code }

/// `None` if the updates ask for what is so already.
fn wanted_level(updates: &[FeatureUpdateKey], version: i16, known: &[Feature]) -> Result<Option<Level>, Rejection> {
    let (mut named, mut wanted) = (BTreeSet::new(), None);
    for update in updates {
        let (name, level) = (update.feature.as_str(), update.max_version_level);
        let refused = |why: &str| Err(Rejection::of_feature(name, level, why));
        let is_downgrade =
            if version == 0 { update.allow_downgrade } else { DOWNGRADES.contains(&update.upgrade_type) };
        if !named.insert(name) {
            return Err(invalid(format!("Feature {name} is named twice.")));
        }
        if version > 0 && !is_downgrade && update.upgrade_type != UPGRADE {
            return refused("The controller does not support the given upgrade type.");
        }
        let Some(Feature { supported, finalized, fixed_by, .. }) = known.iter().find(|it| it.name == name) else {
            return refused("There is no such feature.");
        };
        match fixed_by {
            _ if level == *finalized => {}
            None if (1..*supported.start()).contains(&level) => {
                return refused("This release does not write that level, and a finalized one cannot be taken back.");
            }
            _ if !supported.contains(&level) => {
                return refused(&format!("This broker supports {} to {}.", supported.start(), supported.end()));
            }
            Some(why) => return refused(why),
            None if is_downgrade && level > *finalized => return refused("Can't downgrade to a newer version."),
            None => wanted = Level::numbered(level),
        }
    }
    Ok(wanted)
}
