//! A bare produce: receive each batch straight into an aligned buffer, checksum it, and write it directly and synced.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};

use super::{BLOCK, DirectBuffer, noise, run, scratch_file};
use crate::load::args::BareReceive;
use crate::load::report::BareReport;

pub fn receive(args: &BareReceive) -> Result<BareReport> {
    let (batch_size, write_size) = (args.batch_size, args.write_size);
    ensure!(write_size.is_multiple_of(BLOCK), "--write-size must be a multiple of {BLOCK}");
    ensure!(write_size.is_multiple_of(batch_size), "--write-size must be a multiple of --batch-size");
    let writes = args.bytes.div_ceil(u64::from(args.connections) * write_size as u64);
    let bytes = writes.saturating_mul(write_size as u64);
    let sink = |_| Ok((scratch_file(&args.dir, libc::O_DIRECT | libc::O_DSYNC)?, DirectBuffer::new(write_size)));
    let mut sinks: Vec<_> = (0..args.connections).map(sink).collect::<Result<_>>()?;
    let batch = noise(batch_size);
    let checksum = crate::types::checksum::append(0, &batch);

    let store = |(file, buffer): &mut (File, DirectBuffer), mut socket: TcpStream| {
        reserve(file, bytes).context("reserving room for --bytes")?;
        let buffer = buffer.bytes();
        for _ in 0..writes {
            for batch in buffer.chunks_mut(batch_size) {
                socket.read_exact(batch).context("receiving")?;
                ensure!(crate::types::checksum::append(0, batch) == checksum, "a batch changed on its way");
            }
            file.write_all(buffer).context("writing")?;
        }
        Ok(bytes)
    };
    let produce = |mut socket: TcpStream| {
        (0..bytes / batch_size as u64).try_for_each(|_| socket.write_all(&batch)).context("sending")
    };
    run("bare-receive", &mut sinks, store, produce)
}

/// As the broker does for its segments, so that a write need not extend the file.
fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    // SAFETY: the call takes only numbers, and the file is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, bytes.try_into().unwrap_or(i64::MAX)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
