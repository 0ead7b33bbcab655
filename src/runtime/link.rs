//! A connection to another node, on this shard's reactor.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};

use bytes::{Bytes, BytesMut};

use super::{Frames, ReadError, Socket};
use crate::env::{Link, MAX_FRAME_BYTES};
use crate::protocol::output::Output;

pub struct PeerLink {
    socket: RefCell<Socket>,
    frames: RefCell<Frames>,
    arena: RefCell<BytesMut>,
}

impl PeerLink {
    /// `frames` holds whatever has been received already.
    pub fn new(socket: Socket, mut frames: Frames) -> Self {
        frames.raise_limit(MAX_FRAME_BYTES);
        Self { socket: RefCell::new(socket), frames: RefCell::new(frames), arena: RefCell::default() }
    }
}

impl Link for PeerLink {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        let mut output = Output::of_frame(pieces).ok_or(ErrorKind::InvalidInput)?;
        while !output.is_empty() {
            poll_fn(|cx| self.socket.borrow_mut().poll_send(cx, &mut output)).await?;
        }
        Ok(())
    }

    async fn receive(&self) -> io::Result<Bytes> {
        let next = poll_fn(|cx| {
            self.frames.borrow_mut().poll_next(cx, &mut self.socket.borrow_mut(), &mut self.arena.borrow_mut())
        });
        match next.await {
            Ok(frame) => frame.ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it")),
            Err(ReadError::Io(error)) => Err(error),
            Err(error @ ReadError::Tls) => Err(io::Error::new(ErrorKind::InvalidData, error)),
            Err(ReadError::BadSize { size, .. }) => {
                Err(io::Error::new(ErrorKind::InvalidData, format!("a frame claims {size} bytes")))
            }
        }
    }
}
