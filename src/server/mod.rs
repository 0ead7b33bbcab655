//! A broker process from start to stop. The main thread accepts connections and takes signals; shards do the rest.

mod affinity;
mod boot;
mod connection;
mod connections;
mod listener;
mod preflight;
mod presence;
mod worker;

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::info;

use self::listener::Acceptor;
use self::worker::{Order, Plan, Report, Workers};
use crate::config::BrokerConfig;

pub fn serve(mut config: BrokerConfig) -> Result<()> {
    let began = Instant::now();
    preflight::check_io_uring()?;
    let files = preflight::budget_files(&config)?;
    let locks = preflight::claim_directories(&mut config)?;
    let (mut acceptor, endpoints) = Acceptor::bind(&config, files.connections)?;

    let (reporter, reports) = mpsc::channel();
    let plan = Plan::new(Arc::new(config), endpoints, &locks, files.segments);
    let workers = Workers::spawn(&plan, &reporter).context("cannot start the shard threads")?;
    let all_report = |expected: Report| -> Result<()> {
        for _ in 0..workers.count() {
            let report = reports.recv().context("the shards have gone")??;
            assert_eq!(report, expected, "shards go through their life in step");
        }
        Ok(())
    };
    all_report(Report::Serving)?;
    info!(shards = workers.count(), took = ?began.elapsed(), "node {} is serving", plan.config.node_id.0);

    acceptor.run_until_signal(&workers)?;
    drop(acceptor);
    info!("stopping");
    // Any shard's connections may write to any other, so all drain before any closes.
    workers.tell_all(|| Order::Drain);
    all_report(Report::Drained)?;
    workers.tell_all(|| Order::Close);
    all_report(Report::Closed)?;
    info!("stopped cleanly");
    Ok(())
}
