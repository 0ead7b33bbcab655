//! From flags to connected workers: prepares the topic, and distributes partitions and connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Request;

use super::args::{Acks, Common, Consume, Produce, Volume};
use super::check::Checker;
use super::consumer::{self, Consumer, Fetching};
use super::leaders::Leaders;
use super::ledger::Ledger;
use super::link::Link;
use super::payload::Sequence;
use super::producer::{self, Producer, Producing};
use super::readers::{Goal, Limit, Readers};
use super::request::Templates;
use super::schedule::{Load, Schedule};
use super::sender::Sender;
use super::topic::{Topic, retry};
use super::transactor::{self, Transactor};
use super::worker::Worker;
use super::writers::Writers;
use crate::client::Blocking;
use crate::client::offsets::Point;
use crate::client::producer::init;
use crate::types::Offset;

const DEFAULT_PARTITIONS: i32 = 8;
pub const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// What an end-to-end run asks of each partition in one fetch.
const FETCH_BYTES: i32 = 1 << 20;

pub struct Plan {
    pub mode: &'static str,
    pub topic: Arc<Topic>,
    pub connections: usize,
    pub workers: Vec<Worker>,
    pub produces: bool,
    /// Where the partitions ended beforehand, if only that can show that the writes arrived.
    pub ends_before: Option<Vec<Offset>>,
}

/// A connection to be made.
struct Route {
    address: String,
    partitions: Vec<i32>,
}

pub fn produce(args: &Produce) -> Result<Plan> {
    let (topic, ends) = topic_to_write(args)?;
    let routes = routes(&topic, args.common.connections, rotations);
    let connections = routes.len();
    let writers = writers(args, &topic, &distribute(routes, args.common.threads.into()))?;
    let workers = writers.into_iter().map(|writers| Worker::new(Some(writers), None)).collect::<Result<_>>()?;
    Ok(Plan { mode: "produce", topic, connections, workers, produces: true, ends_before: Some(ends) })
}

pub fn consume(args: &Consume) -> Result<Plan> {
    let (name, driver, mut cluster) = (&args.common.topic, &args.common.driver(), args.common.cluster());
    let topic = Arc::new(Topic::describe(&mut cluster, name)?.with_context(|| format!("there is no topic {name}"))?);
    let mut offsets = |point| retry(&mut cluster, |cluster| topic.offsets(cluster, point));
    let (starts, ends) = (offsets(Point::Start)?, offsets(Point::End)?);
    drop(cluster);
    ensure!(starts != ends, "topic {name} is empty");

    let fetching = Arc::new(Fetching {
        topic: topic.clone(),
        version: common_version::<FetchRequest>(topic.leaders.keys(), driver)?,
        partition_bytes: args.fetch_size,
        ranges: starts.into_iter().zip(ends).map(|(start, end)| start..end).collect(),
        passes: args.passes,
        catches_up: args.catch_up,
    });
    let routes = routes(&topic, args.common.connections, distribute);
    let (connections, limit) = (routes.len(), Arc::new(Limit::new(&args.volume, args.common.duration)));
    let worker = |routes: &Vec<Route>| {
        let consumers = consumers(routes, args.in_flight.into(), &fetching, driver)?;
        Worker::new(None, Some(Readers::new(consumers, Goal::Backlog(limit.clone()), Checker::new(args.foreign))))
    };
    let workers = distribute(routes, args.common.threads.into()).iter().map(worker).collect::<Result<_>>()?;
    Ok(Plan { mode: "consume", topic, connections, workers, produces: false, ends_before: None })
}

/// Each producing connection has a consuming twin on the same thread, with the same partitions.
pub fn end_to_end(args: &Produce) -> Result<Plan> {
    ensure!(args.keys.is_none(), "--keys is for produce; records with keys cannot be checked on their way back");
    ensure!(args.transaction_interval.is_none(), "--transaction-interval is for produce");
    let driver = &args.common.driver();
    let (topic, ends) = topic_to_write(args)?;
    let fetching = Arc::new(Fetching {
        topic: topic.clone(),
        version: common_version::<FetchRequest>(topic.leaders.keys(), driver)?,
        partition_bytes: FETCH_BYTES,
        ranges: ends.into_iter().map(|end| end..Offset(i64::MAX)).collect(),
        passes: 1,
        catches_up: false,
    });
    let routes = routes(&topic, args.common.connections, distribute);
    let (connections, threads) = (2 * routes.len(), distribute(routes, args.common.threads.into()));
    let worker = |(writers, routes): (Writers, &Vec<Route>)| {
        // One fetch in flight, because a waiting fetch would hold up those behind it.
        let consumers = consumers(routes, 1, &fetching, driver)?;
        let goal = Goal::ReadBack(Ledger::new(topic.partitions));
        Worker::new(Some(writers), Some(Readers::new(consumers, goal, Checker::new(false))))
    };
    let workers = writers(args, &topic, &threads)?.into_iter().zip(&threads).map(worker).collect::<Result<_>>()?;
    Ok(Plan { mode: "end-to-end", topic, connections, workers, produces: true, ends_before: None })
}

fn topic_to_write(args: &Produce) -> Result<(Arc<Topic>, Vec<Offset>)> {
    ensure!(!args.idempotent || args.acks == Acks::All, "--idempotent needs --acks all");
    ensure!(args.transaction_interval.is_none() || args.acks == Acks::All, "--transaction-interval needs --acks all");
    let (name, partitions) = (&args.common.topic, args.partitions.unwrap_or(DEFAULT_PARTITIONS));
    let (topic, ends) = Topic::prepare(&args.common, partitions, args.replication_factor, &args.topic_config)?;
    let as_asked = args.partitions.is_none_or(|count| count as usize == topic.partitions);
    ensure!(as_asked, "topic {name} exists with {} partitions; choose another --topic", topic.partitions);
    Ok((topic, ends))
}

fn writers(args: &Produce, topic: &Topic, threads: &[Vec<Route>]) -> Result<Vec<Writers>> {
    let driver = &args.common.driver();
    let templates = Templates::new(args, topic, common_version::<ProduceRequest>(topic.leaders.keys(), driver)?)?;
    let (version, needed) = (templates.version, transactor::PRODUCE_FROM);
    let is_served = args.transaction_interval.is_none() || version >= needed;
    ensure!(is_served, "transactions need version {needed} of Produce, and the brokers serve only up to {version}");
    let (load, leaders) = (load(args, &templates), Leaders::new(topic, driver.clone()));
    let run =
        Arc::new(Producing { templates, leaders, driver: driver.clone(), delivery_timeout: args.delivery_timeout });
    let producer = |route: &Route| {
        let identify =
            || retry(&mut args.common.cluster(), |cluster| init(cluster, route.address.as_str().into(), None));
        let sequence = if args.idempotent { Sequence::first_of(identify()?) } else { Sequence::NONE };
        let link = Link::open(driver, &route.address, producer::READ_SIZE)?;
        let producer = Producer::new(link, run.clone(), &route.partitions, sequence);
        Ok(match args.transaction_interval {
            Some(interval) => Box::new(Transactor::new(producer, &args.common, interval)?) as Box<dyn Sender>,
            None => Box::new(producer),
        })
    };
    let writers = |(thread, routes): (usize, &Vec<Route>)| {
        let producers = routes.iter().map(producer).collect::<Result<_>>()?;
        let schedule = Schedule::new(load, Instant::now(), thread, threads.len());
        Ok(Writers::new(producers, args.in_flight.into(), schedule))
    };
    threads.iter().enumerate().map(writers).collect()
}

fn consumers(routes: &[Route], in_flight: usize, fetching: &Arc<Fetching>, driver: &Blocking) -> Result<Vec<Consumer>> {
    let consumer = |route: &Route| {
        let link = Link::open(driver, &route.address, consumer::READ_SIZE)?;
        Ok(Consumer::new(link, distribute(route.partitions.clone(), in_flight), fetching.clone()))
    };
    routes.iter().map(consumer).collect()
}

fn load(args: &Produce, templates: &Templates) -> Load {
    let (Common { warm_up, duration, .. }, Volume { records, bytes }) = (&args.common, &args.volume);
    let by_records = records.map(|records| records.div_ceil(templates.records_per_batch()));
    let by_bytes = bytes.map(|bytes| bytes.div_ceil(templates.smallest_batch()));
    let batches = by_records.into_iter().chain(by_bytes).min();
    let rate = args.rate.map(|records| records as f64 / templates.records_per_batch() as f64);
    Load { rate, warm_up: *warm_up, duration: duration.or(batches.is_none().then_some(DEFAULT_DURATION)), batches }
}

/// The newest version that every broker serves, so that one set of prebuilt requests does for all.
pub fn common_version<'a, R: Request>(
    mut addresses: impl Iterator<Item = &'a String>,
    driver: &Blocking,
) -> Result<i16> {
    let lower = |version: i16, address: &String| Ok(version.min(driver.open(address)?.version::<R>()?));
    addresses.try_fold(i16::MAX, lower)
}

/// `split` gives the partitions of each of the connections to one leader.
fn routes(topic: &Topic, connections: u16, split: fn(Vec<i32>, usize) -> Vec<Vec<i32>>) -> Vec<Route> {
    let to_leader = |(address, led): (&String, &Vec<i32>)| {
        let parts = split(led.clone(), connections.into()).into_iter();
        Vec::from_iter(parts.map(|partitions| Route { address: address.clone(), partitions }))
    };
    topic.leaders.iter().flat_map(to_leader).collect()
}

/// Every connection goes round all of the partitions, as separate producers would, each from its own start.
fn rotations(partitions: Vec<i32>, connections: usize) -> Vec<Vec<i32>> {
    let starts = (0..connections).map(|connection| connection * partitions.len() / connections);
    starts.map(|start| [&partitions[start..], &partitions[..start]].concat()).collect()
}

/// Round robin, into at most `parts` parts, none of them empty.
pub fn distribute<T>(items: Vec<T>, parts: usize) -> Vec<Vec<T>> {
    let mut distributed: Vec<_> = (0..parts.min(items.len())).map(|_| Vec::new()).collect();
    for (place, item) in items.into_iter().enumerate() {
        distributed[place % parts].push(item);
    }
    distributed
}
