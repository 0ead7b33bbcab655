//! The bare limits of TCP on this machine: ordinary blocking sends and receives between two threads.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::args::Loopback;
use super::report::{LoopbackReport, Percentiles};
use super::tally::Latencies;
use crate::config::units::MIB;

/// About the size of a produce request with one small record.
const MESSAGE_BYTES: usize = 200;

pub fn run(args: &Loopback) -> Result<LoopbackReport> {
    let bytes_per_second = stream(args.buffer_size, args.duration).context("streaming over loopback")?;
    let round_trips = round_trips(args.duration / 4).context("echoing over loopback")?;
    Ok(LoopbackReport {
        mode: "loopback",
        mib_per_second: bytes_per_second / MIB,
        round_trip_us: Percentiles::of(&round_trips),
    })
}

fn stream(buffer_size: usize, duration: Duration) -> io::Result<f64> {
    let send = |mut socket: TcpStream| {
        // Not zeros, which could all be one shared page.
        let (buffer, start) = (vec![1; buffer_size], Instant::now());
        while start.elapsed() < duration {
            socket.write_all(&buffer)?;
        }
        Ok(())
    };
    between(send, |mut socket| {
        let (mut buffer, mut total, start) = (vec![1; buffer_size], 0, Instant::now());
        while let count @ 1.. = socket.read(&mut buffer)? {
            total += count;
        }
        Ok(total as f64 / start.elapsed().as_secs_f64())
    })
}

fn round_trips(duration: Duration) -> io::Result<Latencies> {
    let echo = |mut socket: TcpStream| {
        let mut message = [0; MESSAGE_BYTES];
        while let count @ 1.. = socket.read(&mut message)? {
            socket.write_all(&message[..count])?;
        }
        Ok(())
    };
    between(echo, |mut socket| {
        let (mut message, mut times, start) = ([1; MESSAGE_BYTES], Latencies::default(), Instant::now());
        while let sent = Instant::now()
            && sent - start < duration
        {
            socket.write_all(&message)?;
            socket.read_exact(&mut message)?;
            times.record(sent.elapsed());
        }
        Ok(times)
    })
}

/// Runs the two ends of a new connection on two threads. Either ends the other by dropping its socket.
fn between<T>(
    far: impl FnOnce(TcpStream) -> io::Result<()> + Send,
    near: impl FnOnce(TcpStream) -> io::Result<T>,
) -> io::Result<T> {
    let (server, client) = socket_pair()?;
    thread::scope(|scope| {
        let far = scope.spawn(|| far(server));
        let outcome = near(client);
        far.join().expect("the far end does not panic").and(outcome)
    })
}

/// The accepted end of a new connection, and the other.
pub(super) fn socket_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let (server, _) = listener.accept()?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    Ok((server, client))
}
