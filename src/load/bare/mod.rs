//! The least CPU that a broker's jobs can cost: programs that move the bytes and do nothing else.
//!
//! `receive` and `send` bring their own peers, with a thread at either end of each connection. `journal` and `files`
//! speak just enough of Kafka's protocol to take the very client that a broker is measured with.

mod files;
mod journal;
mod receive;
mod send;
mod topics;

use std::fs::{self, File, OpenOptions};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub use self::files::serve_files;
pub use self::journal::serve_journal;
pub use self::receive::receive;
pub use self::send::send;
use super::cpu::CpuClock;
use super::loopback::socket_pair;
use super::report::BareReport;
use crate::config::units::MIB;

/// What direct I/O needs on any disk.
const BLOCK: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

/// It is in huge pages if the kernel gives any, which makes a direct write cheaper, and has been touched.
struct DirectBuffer {
    memory: Vec<u8>,
    /// Where in `memory` it starts.
    start: usize,
}

impl DirectBuffer {
    fn new(len: usize) -> Self {
        let pages_len = len.next_multiple_of(HUGE_PAGE);
        let mut memory = Vec::<u8>::with_capacity(pages_len + HUGE_PAGE);
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        // SAFETY: the range lies within the allocation, and this advice changes no contents.
        unsafe { libc::madvise(memory.as_mut_ptr().add(start).cast(), pages_len, libc::MADV_HUGEPAGE) };
        memory.resize(start + len, 1);
        Self { memory, start }
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}

/// Runs `measured` on each of `jobs`, which gives the bytes that it moved, with `peer` at the other end of its socket.
///
/// CPU is read from the process's clock, as a broker's is, less that of the peers' threads.
fn run<Job: Send>(
    mode: &'static str,
    jobs: &mut [Job],
    measured: impl Fn(&mut Job, TcpStream) -> Result<u64> + Sync,
    peer: impl Fn(TcpStream) -> Result<()> + Sync,
) -> Result<BareReport> {
    let links: Vec<_> =
        jobs.iter().map(|_| socket_pair().context("connecting over loopback")).collect::<Result<_>>()?;
    let (connections, cpu_before, start) = (jobs.len(), CpuClock::OWN.read()?, Instant::now());
    let (mut bytes, mut peer_cpu) = (0, Duration::ZERO);
    thread::scope(|scope| {
        let (measured, peer) = (&measured, &peer);
        let spawn = |(job, (near, far))| {
            let far = scope.spawn(move || peer(far).and_then(|()| Ok(CpuClock::THREAD.read()?)));
            (scope.spawn(move || measured(job, near)), far)
        };
        for (near, far) in jobs.iter_mut().zip(links).map(spawn).collect::<Vec<_>>() {
            // An end that fails drops its socket, which ends the other.
            bytes += near.join().expect("the measured end does not panic")?;
            peer_cpu += far.join().expect("the peer does not panic")?;
        }
        anyhow::Ok(())
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let cpu_seconds = (CpuClock::OWN.read()? - cpu_before).saturating_sub(peer_cpu).as_secs_f64();
    let mib = bytes as f64 / MIB;
    Ok(BareReport {
        mode,
        connections,
        bytes,
        seconds,
        mib_per_second: mib / seconds,
        cpu_seconds,
        cpu_seconds_per_gib: cpu_seconds * 1024.0 / mib,
        peer_cpu_seconds: peer_cpu.as_secs_f64(),
    })
}

/// A file with no name, so that nothing is left behind however the run ends.
fn scratch_file(dir: &Path, flags: i32) -> Result<File> {
    let path = dir.join(format!("bobbin-bare-{}", uuid::Uuid::new_v4()));
    let file = OpenOptions::new().read(true).write(true).create_new(true).custom_flags(flags).open(&path);
    // An open that refuses the flags may have created the file all the same.
    let removed = fs::remove_file(&path);
    file.and_then(|file| removed.map(|()| file)).with_context(|| format!("--dir {}", dir.display()))
}

/// Not zeros, which could all be one shared page, and which a disk may not store.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}
