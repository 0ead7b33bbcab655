//! The busiest clients, from two readings of each broker's counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::cli::output::{Cell, Output, Table, row};
use crate::client::Cluster;
use crate::client::layout::Node;
use crate::config::units::positive_duration;
use crate::protocol::operator::{Answer, ClientUsage, Question};

#[derive(clap::Args)]
pub struct Args {
    /// How long to measure.
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = positive_duration)]
    interval: Duration,
    /// What makes a client busy.
    #[arg(long, default_value = "bytes")]
    sort: Order,
    /// How many to show.
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    top: usize,
    /// The brokers to ask [default: all that are running]
    #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
    brokers: Vec<Node>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Bytes,
    Requests,
    Connections,
    Throttled,
}

/// By broker, user and client id.
type Reading = BTreeMap<(Node, String, String), ClientUsage>;

pub fn run(args: Args, cluster: &mut Cluster, out: Output) -> Result<()> {
    let nodes = if args.brokers.is_empty() { cluster.live_brokers()?.into_keys().collect() } else { args.brokers };
    let (first, started) = (read(cluster, &nodes)?, Instant::now());
    thread::sleep(args.interval);
    let mut clients = growth(&first, read(cluster, &nodes)?);
    let seconds = started.elapsed().as_secs_f64();
    clients.sort_by_key(|client| {
        Reverse(match args.sort {
            Order::Bytes => client.bytes_in + client.bytes_out,
            Order::Requests => client.requests,
            Order::Connections => client.connections.into(),
            Order::Throttled => client.throttled_ms,
        })
    });
    let rate = |count: u64| (count as f64 / seconds).ceil() as i64;
    let rows = clients.into_iter().take(args.top).map(|c| {
        let [bytes_in, bytes_out] = [c.bytes_in, c.bytes_out].map(|bytes| Cell::bytes(Some(rate(bytes))));
        row![c.user, c.client_id, c.connections, rate(c.requests), bytes_in, bytes_out, c.throttled_ms]
    });
    let columns = &["user", "client_id", "connections", "requests_per_s", "in_per_s", "out_per_s", "throttled_ms"];
    out.show(Table::new(columns, rows))
}

fn read(cluster: &mut Cluster, nodes: &[Node]) -> Result<Reading> {
    let mut reading = Reading::new();
    for &node in nodes {
        let Answer::Clients { clients } = cluster.ask(node, &Question::Clients {})? else {
            bail!("broker {node} answered another question");
        };
        reading.extend(clients.into_iter().map(|usage| ((node, usage.user.clone(), usage.client_id.clone()), usage)));
    }
    Ok(reading)
}

/// What each client did between the readings, on all brokers together.
fn growth(first: &Reading, second: Reading) -> Vec<ClientUsage> {
    let (mut totals, nothing) = (BTreeMap::new(), ClientUsage::default());
    for (key, now) in second {
        // A count that fell has started again from zero.
        let then = first.get(&key).filter(|then| then.requests <= now.requests).unwrap_or(&nothing);
        let named = || ClientUsage { user: now.user, client_id: now.client_id, ..ClientUsage::default() };
        let total = totals.entry((key.1, key.2)).or_insert_with(named);
        total.connections += now.connections;
        total.requests += now.requests - then.requests;
        total.bytes_in += now.bytes_in.saturating_sub(then.bytes_in);
        total.bytes_out += now.bytes_out.saturating_sub(then.bytes_out);
        total.throttled_ms += now.throttled_ms.saturating_sub(then.throttled_ms);
    }
    totals.into_values().filter(|total| total.requests > 0 || total.connections > 0).collect()
}
