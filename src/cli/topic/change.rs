//! Creating, altering and deleting topics.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteTopicsRequest};

use crate::cli::output::{Output, Report, Table, row};
use crate::client::failure::accepted;
use crate::client::layout::{Node, broker_ids, topic_name};
use crate::client::settings::{self, Resource};
use crate::client::{Cluster, topics};
use crate::config::units::key_value;

/// Asks for the broker's default.
const UNSAID: i16 = -1;

#[derive(clap::Args)]
pub struct Create {
    topic: String,
    /// How many partitions [default: the brokers' num.partitions]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas [default: the brokers' default.replication.factor]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, as in 1:2,2:3 for two partitions.
    #[arg(long, value_name = "NODE:NODE,...", value_delimiter = ',', value_parser = replicas)]
    #[arg(conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Vec<Replicas>,
    /// A setting of the topic. May be repeated.
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// Succeed if the topic is there already.
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    topic: String,
    /// The new number of partitions. Most keys will then go to another partition than before.
    #[arg(long, short, group = "change", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to change. May be repeated.
    #[arg(long, short, group = "change", value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// A setting to remove. May be repeated.
    #[arg(long, group = "change", value_name = "KEY")]
    delete_config: Vec<String>,
}

#[derive(clap::Args)]
pub struct Delete {
    /// Exact names, not patterns.
    #[arg(value_name = "TOPIC", required = true)]
    topics: Vec<String>,
    /// Succeed if a topic is not there.
    #[arg(long)]
    if_exists: bool,
}

#[derive(Clone)]
struct Replicas(Vec<Node>);

fn replicas(text: &str) -> Result<Replicas, &'static str> {
    let nodes = text.split(':').map(|node| node.trim().parse()).collect::<Result<_, _>>();
    nodes.map(Replicas).map_err(|_| "expected node ids with colons between them")
}

pub fn create(args: Create, cluster: &mut Cluster, out: Output) -> Result<()> {
    let assignments = (0..).zip(&args.replica_assignment).map(|(index, replicas)| {
        CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(broker_ids(&replicas.0))
    });
    let topic = CreatableTopic::default()
        .with_name(topic_name(&args.topic))
        .with_num_partitions(args.partitions.unwrap_or(UNSAID.into()))
        .with_replication_factor(args.replication_factor.unwrap_or(UNSAID))
        .with_assignments(assignments.collect());
    let created = topics::create(cluster, topic, BTreeMap::from_iter(args.config), args.if_not_exists)?;
    let report = Report::default().fact("topic", &*args.topic).fact("created", created.is_some());
    out.show(match created {
        Some(new) => report.fact("partitions", new.num_partitions).fact("replication_factor", new.replication_factor),
        None => report,
    })
}

pub fn alter(args: Alter, cluster: &mut Cluster, out: Output) -> Result<()> {
    let before = cluster.layout_of([&args.topic])?.topic(&args.topic)?.partitions.len() as i32;
    let (set, unset) = (BTreeMap::from_iter(args.config), BTreeSet::from_iter(args.delete_config));
    let edits = set.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
    let edits: Vec<_> = edits.chain(unset.iter().map(|key| (key.clone(), None))).collect();
    let configure = |cluster: &mut Cluster, validate_only| match edits.is_empty() {
        true => Ok(()),
        false => settings::alter(cluster, &Resource::Topic(args.topic.clone()), &edits, validate_only),
    };
    // Partitions cannot be taken back, so a bad setting must stop the command before they are added.
    configure(cluster, true)?;
    if let Some(count) = args.partitions.filter(|&count| count != before) {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(&args.topic));
        let topics = vec![topic.with_count(count).with_assignments(None)];
        let request = CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(cluster.timeout_ms());
        for result in cluster.call_any(&request)?.results {
            accepted(result.error_code, result.error_message.as_deref()).context("cannot add partitions")?;
        }
    }
    configure(cluster, false)?;
    let report = Report::default().fact("topic", args.topic).fact("partitions", args.partitions.unwrap_or(before));
    out.show(report.fact("set", Vec::from_iter(set.into_keys())).fact("unset", Vec::from_iter(unset)))
}

pub fn delete(args: Delete, cluster: &mut Cluster, out: Output) -> Result<()> {
    let layout = cluster.layout_of(&args.topics)?;
    if !args.if_exists {
        // A slip in one name deletes nothing.
        args.topics.iter().try_for_each(|name| layout.topic(name).map(drop))?;
    }
    let topics = layout.topics.keys().map(|name| DeleteTopicState::default().with_name(Some(topic_name(name))));
    let request = DeleteTopicsRequest::default().with_topics(topics.collect()).with_timeout_ms(cluster.timeout_ms());
    let results = cluster.call_any(&request)?.responses;
    let results = results.iter().map(|result| (result.name.as_deref().map_or("", |name| name), result));
    out.show(Table::new(&["topic", "deleted"], results.clone().map(|(name, r)| row![name, r.error_code == 0])))?;
    results.into_iter().try_for_each(|(name, result)| {
        accepted(result.error_code, result.error_message.as_deref()).with_context(|| format!("cannot delete {name}"))
    })
}
