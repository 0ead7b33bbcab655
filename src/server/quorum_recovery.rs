//! Runs the recovery of a quorum on a stopped node's metadata directory.

use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow, ensure};

use super::preflight;
use crate::config::BrokerConfig;
use crate::controller::quorum::{self, Found, Settings};
use crate::runtime;

pub fn recover_quorum(mut config: BrokerConfig, executes: bool) -> Result<Found> {
    ensure!(config.cluster.is_controller, "process.roles lacks controller, so this node has no metadata log");
    ensure!(config.metadata_log_dir.is_dir(), "{} is not a directory", config.metadata_log_dir.display());
    config.log_dirs = vec![config.metadata_log_dir.clone()];
    preflight::check_io_uring()?;
    let _locks = preflight::lock_directories(&mut config)?;
    let (results, result) = mpsc::channel();
    std::thread::spawn(move || {
        let (cpu, outcome) = (config.shard_cpus[0], results.clone());
        let failure = runtime::run_forever(cpu, config.busy_poll, Arc::default(), &[], async move |env| {
            let found = quorum::recover(&env, &Settings::new(&config, None), executes).await;
            _ = outcome.send(found.map_err(Into::into));
        });
        _ = results.send(Err(anyhow!("cannot start an executor: {failure}")));
    });
    result.recv()?
}
