//! Deleting the records below an offset or a time.

use std::slice;

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};

use crate::cli::output::{Output, Table, note, row};
use crate::cli::values::{Selection, datetime_or_ago, offsets_at, select};
use crate::client::Cluster;
use crate::client::failure::accepted;
use crate::client::layout::{TopicPartition, topic_name};
use crate::client::offsets::{Point, look_up};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("point").required(true))]
pub struct Args {
    #[arg(value_name = "TOPIC[:PARTITION,...]")]
    selection: Selection,
    /// Delete the records below this offset.
    #[arg(long, group = "point", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    before_offset: Option<i64>,
    /// Delete up to the first record of this time, or of this age, such as 7d.
    #[arg(long, group = "point", value_name = "TIME", value_parser = datetime_or_ago)]
    before: Option<i64>,
    /// Delete every record.
    #[arg(long, group = "point")]
    all: bool,
    /// Only show what would be deleted.
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let partitions = select(slice::from_ref(&args.selection), &cluster.layout_of([&args.selection.topic])?)?;
    let starts = look_up(cluster, &partitions, Point::Start)?;
    let mut cuts = match args.before {
        Some(ms) => offsets_at(ms, &partitions, "--all", cluster)?,
        None => look_up(cluster, &partitions, Point::End)?,
    };
    if let Some(offset) = args.before_offset {
        if let Some((name, end)) = cuts.iter().find(|&(_, &end)| end < offset) {
            bail!("{name} ends at offset {end}, so nothing was deleted");
        }
        cuts.iter_mut().for_each(|(name, cut)| *cut = offset.max(starts[name]));
    }
    if args.dry_run {
        note("This is a dry run: nothing is deleted.");
    } else {
        for (name, &cut) in &cuts {
            cluster.retrying(|cluster| trim(cluster, name, cut)).with_context(|| format!("cannot trim {name}"))?;
        }
    }
    let rows = cuts.iter().map(|(name, &cut)| row![&*name.topic, name.index, starts[name], cut]);
    out.show(Table::new(&["topic", "partition", "old_start", "new_start"], rows))
}

fn trim(cluster: &mut Cluster, name: &TopicPartition, offset: i64) -> Result<()> {
    let partition = DeleteRecordsPartition::default().with_partition_index(name.index).with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(topic_name(&name.topic)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(cluster.timeout_ms());
    let leader = cluster.layout_of([&name.topic])?.leader(name)?;
    let topics = cluster.call(leader, &request)?.topics;
    topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|result| accepted(result.error_code, None))
}
