//! Listing topics and their partitions.

use anyhow::Result;

use crate::cli::output::{Output, Table, row};
use crate::client::Cluster;
use crate::client::durability::Durability;
use crate::client::offsets::{Point, look_up_available};

#[derive(clap::Args)]
pub struct Args {
    /// The topics to show [default: all]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// Show partitions with a replica that is out of sync. Filters add up.
    #[arg(long, alias = "under-replicated-partitions")]
    under_replicated: bool,
    /// Show partitions with fewer replicas in sync than min.insync.replicas.
    #[arg(long, alias = "under-min-isr-partitions")]
    under_min_isr: bool,
    /// Show partitions that have no leader.
    #[arg(long, alias = "unavailable-partitions")]
    unavailable: bool,
}

pub fn list(internal: bool, cluster: &mut Cluster, out: Output) -> Result<()> {
    let topics = cluster.layout()?.topics.into_iter().filter(|(_, topic)| internal || !topic.is_internal);
    let rows = topics.map(|(name, topic)| {
        let replicas = topic.partitions.values().map(|partition| partition.replicas.len()).min();
        row![name, topic.partitions.len(), replicas, topic.id.to_string()]
    });
    out.show(Table::new(&["topic", "partitions", "replication_factor", "id"], rows))
}

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let layout = if args.topics.is_empty() { cluster.layout()? } else { cluster.layout_of(&args.topics)? };
    args.topics.iter().try_for_each(|name| layout.topic(name).map(drop))?;
    let mut shown: Vec<_> = layout.partitions().collect();
    if args.under_replicated || args.under_min_isr || args.unavailable {
        let durability = Durability::of(cluster, &layout)?;
        shown.retain(|(name, partition)| {
            (args.unavailable && partition.leader.is_none())
                || (args.under_replicated && durability.is_under_replicated(name, partition))
                || (args.under_min_isr && partition.isr.len() < durability.min_isr(name, partition))
        });
    }
    let names: Vec<_> = shown.iter().map(|(name, _)| name.clone()).collect();
    let starts = look_up_available(cluster, &names, Point::Start)?;
    let ends = look_up_available(cluster, &names, Point::End)?;
    let rows = shown.into_iter().map(|(name, p)| {
        let (start, end) = (starts.get(&name).copied(), ends.get(&name).copied());
        row![name.topic, name.index, p.leader, p.leader_epoch, &p.replicas[..], &p.isr[..], &p.offline[..], start, end]
    });
    out.show(Table::new(&["topic", "partition", "leader", "epoch", "replicas", "isr", "offline", "start", "end"], rows))
}
