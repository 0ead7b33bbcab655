//! A node's process from start to stop. The main thread accepts connections and takes signals; shards do the rest.

mod acceptor;
mod admin;
mod listener;
mod node_links;
mod preflight;
mod quorum_recovery;
mod worker;
mod workers;

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::info;

use self::acceptor::Acceptor;
pub use self::quorum_recovery::recover_quorum;
use self::worker::Plan;
use self::workers::{Event, Order, Report, Reporter, Step, Workers};
use crate::config::BrokerConfig;
use crate::runtime;
use crate::security::Security;

pub fn serve(mut config: BrokerConfig) -> Result<()> {
    let began = Instant::now();
    preflight::fit_to_roles(&mut config);
    preflight::check_io_uring()?;
    preflight::survive_file_size_limit();
    let security = Security::load(&config.security)?;
    let files = preflight::budget_files(&config)?;
    let locks = preflight::lock_directories(&mut config)?;
    let (listeners, endpoints) = listener::bind_all(&config, &security)?;
    security.keep_fresh().context("cannot start a thread")?;
    let acceptor = Acceptor::new(listeners, &config, files.connections)?;
    let admin = admin::bind(&config)?;

    let shards = config.shard_cpus.len();
    if config.zero_copy && !runtime::enable_zero_copy(shards, config.shard_memory()) {
        info!("without transparent huge pages of 2 MiB, fetches over loopback and veth are copied");
    }

    let (reporter, reports) = Reporter::new(acceptor.waker()?);
    let plan = Plan::new(Arc::new(config), endpoints, &locks, files.segments);
    let workers = Workers::spawn(&plan, &security, &reporter).context("cannot start the shard threads")?;
    if let Some(socket) = admin {
        admin::start(socket, plan.config.clone(), workers.clone()).context("cannot start the admin listener")?;
    }
    let mut process = Process { acceptor, workers, reports, must_stop: false };

    // No record has been taken yet, and recovery may be cut short anywhere.
    if !process.await_unless_stopped(Report::Started, shards)? {
        info!("stopped before it had started");
        return Ok(());
    }
    process.workers.tell_first(Order::Take(Step::Attach));
    if process.await_unless_stopped(Report::Done(Step::Attach), 1)? {
        process.acceptor.admit_clients(&process.workers);
        info!(shards, took = ?began.elapsed(), "node {} is serving", plan.config.node_id.0);
    }
    runtime::watch_memory(plan.config.memory_budget, shards).context("cannot start a thread")?;
    while !process.must_stop {
        process.next_report()?;
    }
    process.stop()
}

struct Process {
    acceptor: Acceptor,
    workers: Workers,
    reports: mpsc::Receiver<Event>,
    must_stop: bool,
}

impl Process {
    fn stop(&mut self) -> Result<()> {
        info!("stopping");
        let shards = self.workers.count();
        self.take(Step::HandOver, 1)?;
        self.acceptor.close_broker_listeners();
        // Any shard's connections may write to any other, so all drain before any closes.
        self.take(Step::Drain, shards)?;
        self.take(Step::Close, shards)?;
        self.take(Step::Leave, 1)?;
        info!("stopped cleanly");
        Ok(())
    }

    /// Accepts connections until there is a report, or else a signal. A shard's failure is the error.
    fn next_report(&mut self) -> Result<Option<Report>> {
        loop {
            while let Ok(event) = self.reports.try_recv() {
                match event {
                    Event::Report(report) => return report.map(Some),
                    Event::Limits(limits) => self.acceptor.limits = limits,
                }
            }
            let is_signalled = self.acceptor.turn(&self.workers)?;
            if is_signalled {
                self.must_stop = true;
                return Ok(None);
            }
        }
    }

    /// Has the first `shards` take a step, and waits until they have.
    fn take(&mut self, step: Step, mut shards: usize) -> Result<()> {
        (0..shards).for_each(|shard| self.workers.tell(shard, Order::Take(step)));
        while shards > 0 {
            shards -= usize::from(self.next_report()? == Some(Report::Done(step)));
        }
        Ok(())
    }

    fn await_unless_stopped(&mut self, expected: Report, mut count: usize) -> Result<bool> {
        while count > 0 && !self.must_stop {
            count -= usize::from(self.next_report()? == Some(expected));
        }
        Ok(count == 0)
    }
}
