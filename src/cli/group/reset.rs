//! Moving a group's offsets.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::offsets_file;
use crate::cli::files;
use crate::cli::output::{Output, Table, counted, note, print, row};
use crate::cli::values::{Selection, ago, datetime, offsets_at, select};
use crate::client::layout::TopicPartition;
use crate::client::offsets::{Offsets, Point, look_up};
use crate::client::{Cluster, coordinator};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true).args(["topic", "all_topics", "from_file"]))]
pub struct Args {
    /// The group's id.
    group: String,
    /// A topic, or some of its partitions. May be repeated.
    #[arg(long, value_name = "TOPIC[:PARTITION,...]")]
    topic: Vec<Selection>,
    /// Every partition in which the group has an offset.
    #[arg(long)]
    all_topics: bool,
    #[command(flatten)]
    destination: Destination,
    /// Commit the new offsets.
    #[arg(long)]
    execute: bool,
    /// Create the group if there is none of this name.
    #[arg(long)]
    create: bool,
    /// Print the new offsets as CSV, which --from-file reads.
    #[arg(long, conflicts_with = "json")]
    export: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// To the start of the log.
    #[arg(long)]
    to_earliest: bool,
    /// To the end of the log.
    #[arg(long)]
    to_latest: bool,
    /// To where the group is. With --export, this saves its offsets.
    #[arg(long)]
    to_current: bool,
    /// To this offset.
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// Forwards by so many records, or backwards if negative.
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// To the first record of this time or later. UTC unless it has an offset.
    #[arg(long, value_name = "TIME", value_parser = datetime)]
    to_datetime: Option<i64>,
    /// To the first record that is no older than this, such as 2h or PT2H.
    #[arg(long, value_name = "DURATION", value_parser = ago)]
    by_duration: Option<i64>,
    /// To the offsets in a CSV file of topic, partition and offset.
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
}

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let group = &args.group;
    let current = coordinator::committed(cluster, group)?;
    let wanted = wanted(&args, &current, cluster)?;
    let partitions: Vec<_> = wanted.keys().cloned().collect();
    let (starts, ends) = (look_up(cluster, &partitions, Point::Start)?, look_up(cluster, &partitions, Point::End)?);
    let mut new = Offsets::new();
    for (name, offset) in wanted {
        let within = offset.min(ends[&name]).max(starts[&name]);
        if within != offset {
            note(format!("warning: offset {offset} is outside {name}, so {within} takes its place"));
        }
        new.insert(name, within);
    }
    let described = coordinator::describe(cluster, group)?;
    if described.is_none() && current.is_empty() && !args.create {
        let problem = format!("there is no group {group}; check the name, or add --create");
        ensure!(!args.execute, problem);
        note(format!("warning: {problem}"));
    }
    if args.execute {
        let members = described.map_or(0, |group| group.members.len());
        ensure!(members == 0, "group {group} has {}; stop its consumers first", counted(members, "member"));
        coordinator::commit(cluster, group, &new)?;
    }
    if args.export {
        print(offsets_file::write(&new))?;
    } else {
        let rows = new.iter().map(|(name, &offset)| row![&*name.topic, name.index, current.get(name).copied(), offset]);
        out.show(Table::new(&["topic", "partition", "old_offset", "new_offset"], rows))?;
    }
    if !args.execute {
        note("This is a dry run. Add --execute to commit these offsets.");
    }
    Ok(())
}

fn wanted(args: &Args, current: &Offsets, cluster: &mut Cluster) -> Result<Offsets> {
    let to = &args.destination;
    if let Some(file) = &to.from_file {
        return offsets_file::read(&files::text(file)?, &args.group).with_context(|| file.display().to_string());
    }
    let partitions: Vec<TopicPartition> = if args.all_topics {
        ensure!(!current.is_empty(), "group {} has no offsets; name the topics with --topic", args.group);
        current.keys().cloned().collect()
    } else {
        select(&args.topic, &cluster.layout_of(args.topic.iter().map(|selection| &selection.topic))?)?
    };
    if let Some(offset) = to.to_offset {
        return Ok(partitions.into_iter().map(|name| (name, offset)).collect());
    }
    if let Some(shift) = to.shift_by.or(to.to_current.then_some(0)) {
        let shifted = |name: TopicPartition| {
            let at = current.get(&name).with_context(|| format!("group {} has no offset in {name}", args.group))?;
            Ok((name, at.saturating_add(shift)))
        };
        return partitions.into_iter().map(shifted).collect();
    }
    match to.to_datetime.or(to.by_duration) {
        Some(ms) => offsets_at(ms, &partitions, "--to-latest", cluster),
        None => look_up(cluster, &partitions, if to.to_earliest { Point::Start } else { Point::End }),
    }
}
