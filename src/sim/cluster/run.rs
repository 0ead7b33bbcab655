//! Runs a cluster from a seed, and says what happened or what went wrong.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use tracing::Level;

use super::member::Member;
use super::shape::Shape;
use super::workload::Load;
use super::{Cluster, faults};
use crate::sim::logs;

/// What the nodes go through, by the words that they log.
const EVENTS: &[(&str, &str)] = &[
    ("controller elected", "is the active controller"),
    ("leader changed", ": leader "),
    ("follower dropped for lag", "found a follower lagging"),
    ("log truncated", "is cut back from where it diverged"),
    ("log started over", "starts again from"),
    ("log compacted", "compacted /"),
    ("damaged log repaired", "is repaired, up to"),
    ("death with unsynced records", "dies with unsynced records"),
    ("unsynced records forfeited", "SIM forfeits"),
    ("longest log elected", "it has the longest log"),
    ("snapshot installed", "continues from a snapshot"),
    ("restored directory noticed", "is older than when this broker last used it"),
    ("restored voter noticed", "has lost entries that it acknowledged"),
    ("voter replaced", "has caught up, and votes"),
    ("connection moved", "SIM a connection moves"),
    ("stalled connection closed", "it stalled while unfinished requests"),
];

pub struct Trace {
    pub fingerprint: u64,
    pub log: String,
    pub time: Duration,
    pub tally: BTreeMap<String, usize>,
}

pub struct Failure {
    pub seed: u64,
    pub what: String,
    shape: Shape,
    pub log: String,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {}\n  in {:?}", self.seed, self.what, self.shape)
    }
}

/// `script` is given a cluster of which no node runs yet.
pub fn run(seed: u64, shape: Shape, script: impl AsyncFnOnce(&Rc<Cluster>)) -> Result<Trace, Box<Failure>> {
    let cluster = Cluster::new(seed, shape.clone());
    let (outcome, log) =
        logs::down_to(Level::DEBUG, || catch_unwind(AssertUnwindSafe(|| cluster.world.run(script(&cluster)))));
    let (time, fingerprint) = (cluster.world.now(), cluster.world.fingerprint());
    if let Err(panic) = outcome {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let what = format!("{} (at {:.5} s)", text.unwrap_or_default(), time.as_secs_f64());
        // Its destructors might trip over what the panic has left half done.
        std::mem::forget(cluster);
        return Err(Box::new(Failure { seed, what, shape, log }));
    }
    // Tasks hold the cluster that holds them.
    cluster.members.iter().for_each(|member| member.kill());
    cluster.outside.kill();
    let mut tally = cluster.tally.take();
    tally.extend(EVENTS.iter().map(|&(event, words)| (event.into(), log.matches(words).count())));
    Ok(Trace { fingerprint, log, time, tally })
}

/// The seed picks the cluster, the load and the faults. Then the faults stop, and the cluster must recover.
pub fn run_seed(seed: u64) -> Result<Trace, Box<Failure>> {
    let trace = run(seed, Shape::from_seed(seed), async |cluster| {
        cluster.start_all();
        let load = Load::start(cluster);
        if !cluster.one_in(8) {
            cluster.until("the load has its topics", || load.has_topics()).await;
        }
        faults::inflict(cluster, &load).await;
        cluster.until_healthy().await;
        load.finish().await;
        cluster.check_all().await;
        let has_produces =
            |member: &Rc<Member>| member.process().is_some_and(|process| process.has_produces_in_flight());
        cluster.until("all memory of produces is back", || !cluster.members.iter().any(has_produces)).await;
    })?;
    match false_alarm(&trace.log) {
        Some(what) => Err(Box::new(Failure { seed, what, shape: Shape::from_seed(seed), log: trace.log })),
        None => Ok(trace),
    }
}

/// A node that takes itself for restored gives up its replicas or its vote, which no other fault may cost it.
fn false_alarm(log: &str) -> Option<String> {
    let is_bootstrapped = |line: &&str| {
        let node = line.split_whitespace().find_map(|word| word.strip_prefix("node")).unwrap_or_default();
        log.contains(&format!("SIM node {node} is put back"))
    };
    log.lines()
        .filter(|line| line.contains("as if it was put back"))
        .find(|line| !is_bootstrapped(line))
        .map(str::to_owned)
}
