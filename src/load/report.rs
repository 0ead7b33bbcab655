//! The result of a run, for people or as JSON.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::tally::Latencies;
use crate::config::units::MIB;

pub fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
}

/// All but `warm_up_records`, `retries` and `failures` describe the measured window.
/// A commit counts as a batch, its offsets as records.
#[derive(Serialize)]
pub struct Report {
    pub mode: &'static str,
    pub topic: String,
    pub partitions: usize,
    pub connections: usize,
    pub threads: usize,
    pub seconds: f64,
    pub records: u64,
    pub warm_up_records: u64,
    pub batches: u64,
    pub requests: u64,
    pub bytes: u64,
    pub records_per_second: f64,
    pub requests_per_second: f64,
    pub mib_per_second: f64,
    /// Of produce or commit requests, or of fetches when only consuming.
    pub latency_us: Option<Percentiles>,
    pub end_to_end_latency_us: Option<Percentiles>,
    /// How often a batch was sent again.
    pub retries: u64,
    /// Batches that were given up. They count nowhere else.
    pub failures: u64,
    /// The longest time that any partition went without acknowledging a batch.
    pub longest_silence_ms: Option<f64>,
    pub generator_cpu_seconds: f64,
    pub broker_cpu_seconds: Option<f64>,
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { mode, topic, partitions, connections, seconds, records, requests, .. } = self;
        let mib = self.bytes as f64 / MIB;
        writeln!(f, "{mode:<15}topic {topic}, partitions {partitions}, connections {connections}")?;
        writeln!(f, "moved          {records} records, {mib:.1} MiB, {requests} requests in {seconds:.3} s")?;
        let Self { records_per_second: records, mib_per_second, requests_per_second: rate, .. } = self;
        writeln!(f, "rate           {records:.0} records/s, {mib_per_second:.1} MiB/s, {rate:.0} requests/s")?;
        for (name, latency) in [("request", &self.latency_us), ("end to end", &self.end_to_end_latency_us)] {
            if let Some(latency) = latency {
                writeln!(f, "{name:<15}{latency}")?;
            }
        }
        if let Some(silence) = self.longest_silence_ms {
            let Self { retries, failures, .. } = self;
            writeln!(f, "delivery       {retries} retries, {failures} failures, longest silence {silence:.0} ms")?;
        }
        let broker_cpu = self.broker_cpu_seconds.map(|cpu| ("broker CPU", cpu));
        for (name, cpu) in [("generator CPU", self.generator_cpu_seconds)].into_iter().chain(broker_cpu) {
            let (percent, per_gib, rate) = (100.0 * cpu / seconds, cpu * 1024.0 / mib, *requests as f64 / cpu);
            writeln!(f, "{name:<15}{cpu:.3} s: {percent:.0}% of a core, {per_gib:.2} s/GiB, {rate:.0} requests/CPU-s")?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct LoopbackReport {
    pub mode: &'static str,
    pub mib_per_second: f64,
    pub round_trip_us: Option<Percentiles>,
}

impl Display for LoopbackReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "one stream     {:.1} MiB/s", self.mib_per_second)?;
        self.round_trip_us.iter().try_for_each(|times| writeln!(f, "round trip     {times}"))
    }
}

#[derive(Serialize)]
pub struct BareReport {
    pub mode: &'static str,
    pub connections: usize,
    pub bytes: u64,
    pub seconds: f64,
    pub mib_per_second: f64,
    /// Without the peer's.
    pub cpu_seconds: f64,
    pub cpu_seconds_per_gib: f64,
    pub peer_cpu_seconds: f64,
}

impl Display for BareReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { mode, seconds, mib_per_second, cpu_seconds, cpu_seconds_per_gib, peer_cpu_seconds, .. } = self;
        writeln!(f, "{mode:<15}{:.1} MiB in {seconds:.3} s, {mib_per_second:.1} MiB/s", self.bytes as f64 / MIB)?;
        writeln!(f, "own CPU        {cpu_seconds:.3} s: {cpu_seconds_per_gib:.3} s/GiB")?;
        writeln!(f, "peer's CPU     {peer_cpu_seconds:.3} s")
    }
}

/// In microseconds.
#[derive(Serialize)]
pub struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
    #[serde(rename = "p99.9")]
    p99_9: f64,
    #[serde(rename = "p99.99")]
    p99_99: f64,
    max: f64,
}

impl Percentiles {
    pub fn of(Latencies(times): &Latencies) -> Option<Self> {
        let [p50, p90, p99, p99_9, p99_99, max] =
            [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|quantile| times.value_at_quantile(quantile) as f64 / 1e3);
        (!times.is_empty()).then_some(Self { p50, p90, p99, p99_9, p99_99, max })
    }
}

impl Display for Percentiles {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { p50, p90, p99, p99_9, p99_99, max } = self;
        write!(f, "p50 {p50:.0}, p90 {p90:.0}, p99 {p99:.0}, p99.9 {p99_9:.0}, p99.99 {p99_99:.0}, max {max:.0} µs")
    }
}
