//! Runs the workers, shows progress, and reads the clocks at both ends of the measured window.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use super::args::Common;
use super::cpu::CpuClock;
use super::plan::Plan;
use super::report::{Percentiles, Report};
use super::silence::Silence;
use super::tally::{Counts, Progress, Tally};
use super::topic::{Topic, retry};
use super::trace::TraceFile;
use super::worker::StopFlags;
use crate::client::Cluster;
use crate::client::offsets::Point;
use crate::config::units::MIB;
use crate::types::Offset;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct CpuTimes {
    generator: Duration,
    broker: Option<Duration>,
}

impl CpuTimes {
    fn read(broker_pids: &[i32]) -> Result<Self> {
        let of = |&pid| CpuClock::of(pid).and_then(CpuClock::read).with_context(|| format!("--broker-pid {pid}"));
        let broker = (!broker_pids.is_empty()).then(|| broker_pids.iter().map(of).sum()).transpose()?;
        Ok(Self { generator: CpuClock::OWN.read()?, broker })
    }
}

/// It ends with the last answer, so no work is counted that was only started.
struct Window {
    start: Instant,
    measure_from: Instant,
    cpu_before: CpuTimes,
}

pub fn run(mut plan: Plan, args: &Common) -> Result<Report> {
    let trace_file = args.trace.as_deref().map(TraceFile::create).transpose()?;
    let progress: Vec<_> = plan.workers.iter().map(|_| Progress::default()).collect();
    let (cpu_before, start) = (CpuTimes::read(&args.broker_pid)?, Instant::now());
    let mut window = Window { start, measure_from: start + args.warm_up, cpu_before };
    let flags = flags_from_signals()?;
    let silence = Arc::new(Silence::new(window.measure_from, plan.topic.partitions));
    let blank = Tally::new(window.measure_from, args.trace.is_some(), silence.clone());
    let tally = thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for (worker, progress) in plan.workers.iter_mut().zip(&progress) {
            let (sender, flags, mut tally) = (sender.clone(), &flags, blank.clone());
            scope.spawn(move || {
                let outcome = worker.run(start, args.timeout, &mut tally, progress, flags);
                _ = sender.send(outcome.map(|()| tally)); // No one listens after another thread has failed.
            });
        }
        drop(sender);
        supervise(&outcomes, &progress, &mut window, blank, args).inspect_err(|_| flags.abandon.store(true, Relaxed))
    })?;
    let (end, cpu_after) = (Instant::now(), CpuTimes::read(&args.broker_pid)?);
    let seconds = (end - window.measure_from).as_secs_f64();

    let Counts { records, batches, bytes } = tally.measured;
    ensure!(batches > 0 || tally.failures == 0, "all {} batches failed", tally.failures);
    ensure!(batches > 0, "nothing was measured; shorten --warm-up, or allow more time or data");
    if let Some(ends) = &plan.ends_before {
        confirm_growth(&plan.topic, ends, tally.total.records, args)?;
    }
    if let Some((file, trace)) = trace_file.zip(tally.trace) {
        file.write(trace)?;
    }
    let (requests, broker_cpu) = (tally.requests.0.len(), cpu_after.broker.zip(window.cpu_before.broker));
    Ok(Report {
        mode: plan.mode,
        topic: args.topic.clone(),
        partitions: plan.topic.partitions,
        connections: plan.connections,
        threads: plan.workers.len(),
        seconds,
        records,
        warm_up_records: tally.total.records - records,
        batches,
        requests,
        bytes,
        records_per_second: records as f64 / seconds,
        requests_per_second: requests as f64 / seconds,
        mib_per_second: bytes as f64 / MIB / seconds,
        latency_us: Percentiles::of(&tally.requests),
        end_to_end_latency_us: Percentiles::of(&tally.end_to_end),
        retries: tally.retries,
        failures: tally.failures,
        longest_silence_ms: plan.produces.then(|| silence.longest(end).as_secs_f64() * 1e3),
        generator_cpu_seconds: (cpu_after.generator - window.cpu_before.generator).as_secs_f64(),
        broker_cpu_seconds: broker_cpu.map(|(after, before)| after.saturating_sub(before).as_secs_f64()),
    })
}

/// The first Ctrl-C ends the run with a report, and a second ends the process.
fn flags_from_signals() -> io::Result<StopFlags> {
    let flags = StopFlags::default();
    flag::register_conditional_default(SIGINT, flags.drain.clone())?;
    flag::register(SIGINT, flags.drain.clone())?;
    Ok(flags)
}

/// Waits for every worker, and adds up their tallies.
fn supervise(
    outcomes: &Receiver<Result<Tally>>,
    progress: &[Progress],
    window: &mut Window,
    mut sum: Tally,
    args: &Common,
) -> Result<Tally> {
    let (mut warming_up, mut next_line, mut shown) =
        (!args.warm_up.is_zero(), window.start + PROGRESS_EVERY, Counts::default());
    loop {
        let wake = if warming_up { next_line.min(window.measure_from) } else { next_line };
        match outcomes.recv_timeout(wake.saturating_duration_since(Instant::now())) {
            Ok(tally) => sum.add(&tally?),
            Err(RecvTimeoutError::Disconnected) => return Ok(sum),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let now = Instant::now();
        if now >= next_line {
            let mut total = Counts::default();
            progress.iter().for_each(|thread| total.add(thread.read()));
            if !args.quiet {
                show(next_line - window.start, shown, total, warming_up);
            }
            (shown, next_line) = (total, next_line + PROGRESS_EVERY);
        }
        if warming_up && now >= window.measure_from {
            (warming_up, window.cpu_before) = (false, CpuTimes::read(&args.broker_pid)?);
        }
    }
}

fn show(elapsed: Duration, before: Counts, total: Counts, warming_up: bool) {
    let period = PROGRESS_EVERY.as_secs_f64();
    // Progress that cannot be shown is no reason to fail.
    _ = writeln!(
        io::stderr(),
        "{:>4} s {:>10.0} records/s {:>8.1} MiB/s {:>10.1} MiB in all{}",
        elapsed.as_secs(),
        (total.records - before.records) as f64 / period,
        (total.bytes - before.bytes) as f64 / MIB / period,
        total.bytes as f64 / MIB,
        if warming_up { " (warming up)" } else { "" }
    );
}

/// Waits, because the visible end of a log may trail its acknowledgements unless acks is `all`.
fn confirm_growth(topic: &Topic, before: &[Offset], records: u64, args: &Common) -> Result<()> {
    // Any broker will do, since the first may have frozen during the run.
    retry(&mut Cluster::new(args.driver(), topic.brokers.clone()), |cluster| {
        let after = topic.offsets(cluster, Point::End)?;
        let grown: i128 = after.iter().zip(before).map(|(&after, &before)| i128::from(after - before)).sum();
        ensure!(grown >= records.into(), "{records} records were sent, but the topic grew by {grown}");
        Ok(())
    })
}
