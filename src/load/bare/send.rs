//! A bare consume: answer each request with `sendfile` from the page cache.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};

use super::{noise, run, scratch_file};
use crate::load::args::BareSend;
use crate::load::consumer::READ_SIZE;
use crate::load::report::BareReport;

/// A request is the position to send from.
type Request = [u8; 8];

pub fn send(args: &BareSend) -> Result<BareReport> {
    let (piece, size) = (noise(args.fetch_size), args.fetch_size as u64);
    let per_pass = args.bytes.div_ceil(u64::from(args.connections) * size);
    let (fetches, checksum) = (per_pass.saturating_mul(args.passes.into()), crc32c::crc32c(&piece));
    let cached = |_| {
        let mut file = scratch_file(&args.dir, 0)?;
        (0..per_pass).try_for_each(|_| file.write_all(&piece)).context("writing --bytes")?;
        Ok(file)
    };
    let mut files: Vec<_> = (0..args.connections).map(cached).collect::<Result<_>>()?;

    let serve = |file: &mut File, mut socket: TcpStream| {
        let mut request = Request::default();
        for _ in 0..fetches {
            socket.read_exact(&mut request).context("receiving")?;
            send_file(file, i64::from_be_bytes(request), piece.len(), &socket).context("sending")?;
        }
        Ok(fetches * size)
    };
    // It reads and checks as `consume` does, since a reader's speed decides how often the sender is woken.
    let consume = |mut socket: TcpStream| {
        let mut requests = (0..fetches).map(|fetch| (fetch % per_pass * size).to_be_bytes());
        requests.by_ref().take(args.in_flight.into()).try_for_each(|request| socket.write_all(&request))?;
        let mut buffer = vec![0; READ_SIZE];
        for _ in 0..fetches {
            let mut received = 0;
            for part in piece.chunks(READ_SIZE) {
                socket.read_exact(&mut buffer[..part.len()])?;
                received = crc32c::crc32c_append(received, &buffer[..part.len()]);
            }
            ensure!(received == checksum, "an answer changed on its way");
            requests.next().map(|request| socket.write_all(&request)).transpose()?;
        }
        Ok(())
    };
    run("bare-send", &mut files, serve, consume)
}

pub(super) fn send_file(file: &File, mut position: i64, mut left: usize, socket: &TcpStream) -> io::Result<()> {
    while left > 0 {
        // SAFETY: both descriptors are open, and `position` is a live value of the type that the call updates.
        match unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut position, left) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            sent => left -= sent as usize,
        }
    }
    Ok(())
}
