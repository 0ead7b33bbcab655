//! Offset commits for many groups. Each `committer` sends copies of one `frame`, and `groups` checks what was kept.

mod committer;
mod frame;
mod groups;

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::OffsetCommitRequest;
use serde::Serialize;

use super::args::{Commit, Committed, Common};
use super::link::Link;
use super::measure;
use super::plan::{DEFAULT_DURATION, Plan, common_version, distribute};
use super::producer::READ_SIZE;
use super::report::Report;
use super::schedule::{Load, Schedule};
use super::sender::Sender;
use super::topic::{Topic, retry};
use super::worker::Worker;
use super::writers::Writers;
use committer::Committer;
use frame::Frame;
use groups::{Coordinators, Groups};

pub fn run(args: &Commit) -> Result<Report> {
    let (name, partitions) = (&args.common.topic, args.shape.partitions);
    let (topic, _) = Topic::prepare(&args.common, partitions, None, &[])?;
    let enough = topic.partitions >= partitions as usize;
    ensure!(enough, "topic {name} exists with {} partitions; choose another --topic", topic.partitions);

    let first_offset = args.first_offset.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64);
    let groups = Arc::new(Groups::new(topic, &args.shape, first_offset, 0));
    let coordinators = groups.await_coordinators(&mut args.common.cluster())?;
    let report = measure::run(plan(args, &groups, &coordinators)?, &args.common)?;
    groups.confirm(&mut args.common.cluster(), &coordinators)?;
    Ok(Report { partitions: partitions as usize, ..report })
}

/// A group keeps to one connection, so its last commit is the last that was sent.
fn plan(args: &Commit, groups: &Arc<Groups>, coordinators: &Coordinators) -> Result<Plan> {
    let Common { warm_up, duration, connections, threads, .. } = args.common;
    let driver = &args.common.driver();
    let frame = Arc::new(Frame::new(groups, common_version::<OffsetCommitRequest>(coordinators.keys(), driver)?)?);
    let mut committers = Vec::<Box<dyn Sender>>::new();
    for (address, coordinated) in coordinators {
        for own in distribute(coordinated.clone(), connections.into()) {
            let link = Link::open(driver, address, READ_SIZE)?;
            committers.push(Box::new(Committer::new(link, frame.clone(), groups.clone(), own, args.rounds)));
        }
    }
    let duration = duration.or(args.commits.or(args.rounds).is_none().then_some(DEFAULT_DURATION));
    let load = Load { rate: args.rate.map(|rate| rate as f64), warm_up, duration, batches: args.commits };
    let (connections, parts) = (committers.len(), distribute(committers, threads.into()));
    let threads = parts.len();
    let worker = |(thread, committers)| {
        let schedule = Schedule::new(load, Instant::now(), thread, threads);
        Worker::new(Some(Writers::new(committers, args.in_flight.into(), schedule)), None)
    };
    let workers = parts.into_iter().enumerate().map(worker).collect::<Result<_>>()?;
    Ok(Plan { mode: "commit", topic: groups.topic.clone(), connections, workers, produces: false, ends_before: None })
}

#[derive(Serialize)]
pub struct CommittedReport {
    mode: &'static str,
    groups: u32,
    offsets: u64,
    /// Until every group had answered for one partition. Reading all the offsets comes after that.
    waited_seconds: f64,
    /// The same moment, for a caller that knows when the broker started.
    ready_at_unix_seconds: f64,
}

pub fn read_back(args: &Committed) -> Result<CommittedReport> {
    let (Committed { brokers, topic: name, shape, timeout, .. }, start) = (args, Instant::now());
    let cluster = &mut brokers.cluster(*timeout);
    let topic = retry(cluster, |cluster| Topic::describe(cluster, name))?;
    let topic = Arc::new(topic.with_context(|| format!("there is no topic {name}"))?);
    let groups = Groups::new(topic, shape, args.first_offset, args.rounds.into());
    let coordinators = groups.await_coordinators(cluster)?;
    let (waited, ready_at) = (start.elapsed(), SystemTime::UNIX_EPOCH.elapsed()?);
    groups.confirm(cluster, &coordinators)?;
    Ok(CommittedReport {
        mode: "committed",
        groups: shape.groups,
        offsets: u64::from(shape.groups) * shape.partitions as u64,
        waited_seconds: waited.as_secs_f64(),
        ready_at_unix_seconds: ready_at.as_secs_f64(),
    })
}

impl Display for CommittedReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { groups, offsets, waited_seconds, .. } = self;
        writeln!(f, "{groups} groups answered after {waited_seconds:.3} s, and all {offsets} offsets are right")
    }
}
