//! The broker's kinds of disk work, each timed alone: segment writes, cold reads and journal commits.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

const BLOCK: usize = 4 << 10;
const CHUNK: usize = 1 << 20;
const WRITERS: u64 = 8;
const READERS: u64 = 4;
pub const SMALLEST_FILE: u64 = WRITERS * CHUNK as u64;

#[derive(Serialize)]
pub struct Measured {
    pub write_mib_per_second: f64,
    pub read_mib_per_second: f64,
    pub sync: Latency,
    /// While large writes keep the disk busy.
    pub busy_sync: Latency,
}

#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50_us: u64,
    pub p99_us: u64,
    pub writes: usize,
}

pub fn measure(file: &File, size: u64, time: Duration) -> io::Result<Measured> {
    let write = |buffer: &mut [u8], chunk: u64| file.write_all_at(buffer, chunk * CHUNK as u64);
    let read = |buffer: &mut [u8], chunk: u64| file.read_exact_at(buffer, chunk * CHUNK as u64);
    let (written, write_mib_per_second) = stream(WRITERS, size / CHUNK as u64, time, write)?;
    // Space that was only reserved would read as zeros without touching the disk.
    let (_, read_mib_per_second) = stream(READERS, written, time, read)?;
    let sync = commits(file, time)?;
    let busy_sync = thread::scope(|scope| {
        let beside = scope.spawn(|| stream(WRITERS, u64::MAX, time, |buffer, n| write(buffer, 1 + n % (written - 1))));
        let latency = commits(file, time);
        beside.join().expect("a writer does not panic").and(latency)
    })?;
    Ok(Measured { write_mib_per_second, read_mib_per_second, sync, busy_sync })
}

/// Moves chunks in order from the first, at least one for each thread. Gives their number and the MiB a second.
fn stream(
    threads: u64,
    chunks: u64,
    time: Duration,
    transfer: impl Fn(&mut [u8], u64) -> io::Result<()> + Sync,
) -> io::Result<(u64, f64)> {
    let mut buffers = Vec::from_iter((0..threads).map(|_| Buffer::random(CHUNK)));
    let (next, started) = (AtomicU64::new(0), Instant::now());
    let work = |buffer: &mut Buffer| -> io::Result<()> {
        loop {
            let chunk = next.fetch_add(1, Ordering::Relaxed);
            if chunk < chunks {
                transfer(buffer.aligned(), chunk)?;
            }
            if chunk >= chunks || started.elapsed() >= time {
                return Ok(());
            }
        }
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter(buffers.iter_mut().map(|buffer| scope.spawn(|| work(buffer))));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a transfer does not panic"))
    })?;
    let moved = next.into_inner().min(chunks);
    Ok((moved, moved as f64 / started.elapsed().as_secs_f64()))
}

/// Goes round the first chunk. As in a journal, its blocks are written already, so a sync changes no metadata.
fn commits(file: &File, time: Duration) -> io::Result<Latency> {
    let (mut buffer, mut micros, started) = (Buffer::random(BLOCK), Vec::new(), Instant::now());
    while micros.is_empty() || started.elapsed() < time {
        let before = Instant::now();
        file.write_all_at(buffer.aligned(), (micros.len() * BLOCK % CHUNK) as u64)?;
        micros.push(before.elapsed().as_micros() as u64);
    }
    micros.sort_unstable();
    let writes = micros.len();
    Ok(Latency { p50_us: micros[writes / 2], p99_us: micros[writes * 99 / 100], writes })
}

/// A block longer than asked for, so that a part of it is aligned for direct I/O.
struct Buffer(Vec<u8>);

impl Buffer {
    /// Some devices skip or compress zeros.
    fn random(len: usize) -> Self {
        let mut bytes = vec![0; len + BLOCK];
        fastrand::fill(&mut bytes);
        Self(bytes)
    }

    fn aligned(&mut self) -> &mut [u8] {
        let (start, len) = (self.0.as_ptr().addr().wrapping_neg() % BLOCK, self.0.len() - BLOCK);
        &mut self.0[start..start + len]
    }
}
