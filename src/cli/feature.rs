//! `bobbin feature`: the cluster's level, which decides the formats that it writes.

use anyhow::{Context, Result};
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, UpdateFeaturesRequest};

use super::output::{Output, Report, Table, row};
use crate::client::Cluster;
use crate::client::failure::accepted;
use crate::types::Level;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the levels that each live broker supports, and those that are finalized.
    Describe,
    /// Finalize a level of bobbin.version. After that, no node can go back to a release that lacks it.
    Upgrade {
        /// The level [default: the newest that any live broker supports]
        #[arg(long, value_name = "LEVEL")]
        to: Option<i16>,
        /// Only ask whether every node supports it.
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    let answers = cluster.retrying(ask_brokers)?;
    match command {
        Command::Describe => out.show(describe(&answers)),
        Command::Upgrade { to, dry_run } => {
            let (node, newest) = answers
                .iter()
                .filter_map(|(node, answer)| Some((*node, newest_level(answer)?)))
                .max_by_key(|&(_, newest)| newest)
                .with_context(|| format!("no broker has the feature {}: upgrade the nodes first", Level::FEATURE))?;
            let level = to.unwrap_or(newest);
            let update = FeatureUpdateKey::default().with_feature(Level::FEATURE.into()).with_max_version_level(level);
            let request = UpdateFeaturesRequest::default()
                .with_timeout_ms(cluster.timeout_ms())
                .with_feature_updates(vec![update])
                .with_validate_only(dry_run);
            let finalize = |cluster: &mut Cluster| {
                let response = cluster.call(node, &request)?;
                accepted(response.error_code, response.error_message.as_deref())
            };
            cluster.retrying(finalize).with_context(|| format!("cannot finalize {} {level}", Level::FEATURE))?;
            out.show(Report::default().fact("feature", Level::FEATURE).fact("level", level).fact("finalized", !dry_run))
        }
    }
}

fn ask_brokers(cluster: &mut Cluster) -> Result<Vec<(i32, ApiVersionsResponse)>> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("bobbin".into())
        .with_client_software_version(env!("CARGO_PKG_VERSION").into());
    let brokers = cluster.live_brokers()?;
    let ask = |node| {
        let answer = cluster.call(node, &request)?;
        accepted(answer.error_code, None).map(|()| (node, answer))
    };
    brokers.into_keys().map(ask).collect()
}

fn newest_level(answer: &ApiVersionsResponse) -> Option<i16> {
    answer.supported_features.iter().find(|it| it.name.as_str() == Level::FEATURE).map(|it| it.max_version)
}

fn describe(answers: &[(i32, ApiVersionsResponse)]) -> Table {
    let mut found = Vec::from_iter(
        answers.iter().flat_map(|(node, answer)| answer.supported_features.iter().map(move |it| (it, *node, answer))),
    );
    found.sort_by_key(|&(feature, node, _)| (&feature.name, node));
    let rows = found.into_iter().map(|(feature, node, answer)| {
        let finalized = answer.finalized_features.iter().find(|it| it.name == feature.name);
        let (level, epoch) = (finalized.map_or(0, |it| it.max_version_level), answer.finalized_features_epoch);
        row![feature.name.as_str(), node, feature.min_version, feature.max_version, level, epoch]
    });
    Table::new(&["feature", "broker", "min", "max", "finalized", "epoch"], rows)
}
