//! `bobbin quota`: limits by user and client id.

use anyhow::Result;
use clap::ValueEnum;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::output::{Cell, Output, Table, row};
use crate::client::Cluster;
use crate::client::failure::accepted;
use crate::client::layout::text;
use crate::config::units::{key_value, positive_size};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const DEFAULT: &str = "<default>";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show every quota.
    List,
    /// Set quotas, which each broker applies by itself.
    Set {
        #[command(flatten)]
        entity: Entity,
        /// producer_byte_rate or consumer_byte_rate with a size such as 10MiB, or request_percentage.
        #[arg(value_name = "QUOTA=LIMIT", required = true, value_parser = limit)]
        limits: Vec<(Quota, f64)>,
    },
    /// Remove quotas.
    Unset {
        #[command(flatten)]
        entity: Entity,
        #[arg(value_name = "QUOTA", required = true)]
        quotas: Vec<Quota>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Entity {
    /// A user's name.
    #[arg(long, value_name = "NAME", conflicts_with = "default_user")]
    user: Option<String>,
    /// Each user that has no quota of its own.
    #[arg(long)]
    default_user: bool,
    /// A client id.
    #[arg(long, value_name = "ID", conflicts_with = "default_client")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own.
    #[arg(long)]
    default_client: bool,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Quota {
    ProducerByteRate,
    ConsumerByteRate,
    RequestPercentage,
}

pub fn run(command: Command, cluster: &mut Cluster, out: Output) -> Result<()> {
    match command {
        Command::List => list(cluster, out),
        Command::Set { entity, limits } => alter(cluster, entity, limits.into_iter().map(|(q, v)| (q, Some(v))), out),
        Command::Unset { entity, quotas } => alter(cluster, entity, quotas.into_iter().map(|q| (q, None)), out),
    }
}

fn list(cluster: &mut Cluster, out: Output) -> Result<()> {
    let response = cluster.call_any(&DescribeClientQuotasRequest::default())?;
    accepted(response.error_code, response.error_message.as_deref())?;
    let mut quotas = Vec::new();
    for entry in response.entries.iter().flatten() {
        let name = |kind: &str| {
            let part = entry.entity.iter().find(|part| *part.entity_type == *kind);
            part.map(|part| part.entity_name.as_deref().unwrap_or(DEFAULT))
        };
        quotas.extend(entry.values.iter().map(|value| ((name(USER), name(CLIENT_ID), &*value.key), value.value)));
    }
    quotas.sort_by_key(|&(names, _)| names);
    let rows = quotas.into_iter().map(|((user, client, quota), limit)| row![user, client, quota, number(limit)]);
    out.show(Table::new(&["user", "client_id", "quota", "limit"], rows))
}

fn alter(
    cluster: &mut Cluster,
    entity: Entity,
    changes: impl Iterator<Item = (Quota, Option<f64>)>,
    out: Output,
) -> Result<()> {
    let parts = [(USER, entity.user, entity.default_user), (CLIENT_ID, entity.client_id, entity.default_client)];
    let parts = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
    let parts = parts.map(|(kind, name, _)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(Into::into))
    });
    let ops = changes.map(|(quota, limit)| {
        let key = text(quota.to_possible_value().expect("no quota is hidden").get_name());
        OpData::default().with_key(key).with_value(limit.unwrap_or_default()).with_remove(limit.is_none())
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
    let response = cluster.call_any(&AlterClientQuotasRequest::default().with_entries(vec![entry.clone()]))?;
    response.entries.iter().try_for_each(|entry| accepted(entry.error_code, entry.error_message.as_deref()))?;
    let rows = entry.ops.iter().map(|op| row![&*op.key, if op.remove { "unset" } else { "set" }]);
    out.show(Table::new(&["quota", "change"], rows))
}

fn number(limit: f64) -> Cell {
    if limit.fract() == 0.0 { (limit as i64).into() } else { limit.into() }
}

fn limit(text: &str) -> Result<(Quota, f64), String> {
    let (key, value) = key_value(text)?;
    let quota = Quota::from_str(&key, true);
    let quota = quota.map_err(|_| "the quotas are producer_byte_rate, consumer_byte_rate and request_percentage")?;
    let limit = match quota {
        Quota::RequestPercentage => {
            value.parse().ok().filter(|share: &f64| share.is_normal() && *share > 0.0).ok_or("expected a percentage")?
        }
        _ => positive_size(&value)? as f64,
    };
    Ok((quota, limit))
}
