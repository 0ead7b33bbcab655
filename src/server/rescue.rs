//! Runs the recovery of a quorum on a stopped node's metadata directory.

use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow, ensure};

use super::preflight;
use crate::config::BrokerConfig;
use crate::controller::quorum::{self, Found, Settings};
use crate::runtime;

pub fn recover_quorum(mut config: BrokerConfig, executes: bool) -> Result<Found> {
    ensure!(config.cluster.is_controller, "process.roles lacks controller, so this node has no metadata log");
    ensure!(config.metadata_log_dir.is_dir(), "{} is not a directory", config.metadata_log_dir.display());
    config.log_dirs = vec![config.metadata_log_dir.clone()];
    preflight::check_io_uring()?;
    let locks = preflight::claim_directories(&mut config)?;
    let (lock_file, (results, result)) = (locks[0].path.clone(), mpsc::channel());
    std::thread::spawn(move || {
        let failure = runtime::run_forever(config.shard_cpus[0], config.busy_poll, Arc::default(), &[], async |env| {
            let recovery = async {
                env.meet_device(&lock_file).await.context("cannot open the directory for direct I/O")?;
                Ok(quorum::recover(&env, &Settings::new(&config, None), executes).await?)
            };
            _ = results.send(recovery.await);
        });
        _ = results.send(Err(anyhow!("cannot start an executor: {failure}")));
    });
    result.recv()?
}
