//! Cutting a connection's bytes into frames, over a real socket, wherever the network may have split them.

use std::future::poll_fn;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use bytes::{Bytes, BytesMut};

use super::{Case, behind};
use crate::env::Stream;
use crate::net::{Frames, ReadError, Socket};
use crate::runtime::{Tcp, with_sockets};
use crate::types::codec::Codec;

const LIMIT: usize = 48 << 10;
/// Less than a socket holds, so that a write never waits for the reader on its own thread.
const LONGEST_STREAM: usize = 64 << 10;

pub(super) const CASE: Case = Case { check, seeds };

/// The first bytes give the lengths of the first writes.
fn check(input: &[u8]) -> Option<()> {
    let (lengths, stream) = input.split_first_chunk::<6>()?;
    let stream = &stream[..stream.len().min(LONGEST_STREAM)];
    let mut rest = stream;
    let mut writes = Vec::from_iter(lengths.iter().filter_map(|&n| rest.split_off(..1 + usize::from(n).pow(2) / 4)));
    writes.extend(Some(rest).filter(|rest| !rest.is_empty()));

    let (frames, was_refused) = with_sockets(receive(&writes));
    assert_eq!((Vec::from_iter(frames.iter().map(|frame| &frame[..])), was_refused), expected(stream));
    (!was_refused).then_some(())
}

/// The whole frames, and whether a bad size follows them.
fn expected(mut stream: &[u8]) -> (Vec<&[u8]>, bool) {
    let mut frames = Vec::new();
    while let Ok(size) = u32::get(&mut stream) {
        if size as usize > LIMIT {
            return (frames, true);
        }
        let Some(frame) = stream.split_off(..size as usize) else { break };
        frames.push(frame);
    }
    (frames, false)
}

async fn receive(writes: &[&[u8]]) -> (Vec<Bytes>, bool) {
    let (ours, mut theirs) = UnixStream::pair().expect("a socket pair can be made");
    let mut socket = Socket::new(Tcp::adopt(TcpStream::from(OwnedFd::from(ours)).into()));
    let (mut frames, mut arena, mut writes, mut cut) = (Frames::new(LIMIT), BytesMut::new(), writes.iter(), Vec::new());
    loop {
        let next = poll_fn(|cx| {
            let polled = frames.poll_next(cx, &mut socket, &mut arena);
            if polled.is_pending() {
                let sent = writes.next().map(|bytes| theirs.write_all(bytes));
                sent.unwrap_or_else(|| theirs.shutdown(Shutdown::Write)).expect("the other end is open");
            }
            polled
        });
        match next.await {
            Ok(Some(frame)) => cut.push(frame),
            Ok(None) => return (cut, false),
            Err(ReadError::Io(error)) => panic!("a local socket failed: {error}"),
            Err(_) => return (cut, true),
        }
        if cut.len() == 2 {
            frames.detach();
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let frame = |len: usize| Bytes::from_iter((0..len).map(|n| n as u8)).to_bytes();
    let streams = [[0, 1, 20], [300, 5, 300], [40_000, 9, 400]].map(|lengths| lengths.map(frame).concat());
    [behind(&[0, 2, 3, 9, 30, 200], &streams), behind(&[255; 6], &streams)].concat()
}
