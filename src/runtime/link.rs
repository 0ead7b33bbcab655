//! A connection to another node, on this shard's reactor.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};

use bytes::{Bytes, BytesMut};

use super::resolver::Attempt;
use super::{Frames, ReadError, Socket};
use crate::env::{Link, MAX_FRAME_BYTES};
use crate::protocol::output::Output;

pub struct PeerLink {
    socket: Rc<RefCell<Socket>>,
    frames: RefCell<Frames>,
    arena: RefCell<BytesMut>,
    attempt: Cell<Option<Attempt>>,
}

/// Ends a link from outside. Whoever uses it then sees what they would see if the other end had gone.
pub struct LinkCloser(Weak<RefCell<Socket>>);

impl LinkCloser {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn close(&self) {
        self.0.upgrade().inspect(|socket| socket.borrow().shut_down());
    }
}

impl PeerLink {
    /// `frames` holds whatever has been received already.
    pub fn new(socket: Socket, mut frames: Frames) -> Self {
        frames.raise_limit(MAX_FRAME_BYTES);
        let socket = Rc::new(RefCell::new(socket));
        Self { socket, frames: RefCell::new(frames), arena: RefCell::default(), attempt: Cell::new(None) }
    }

    /// The attempt succeeds with the first frame that is received.
    pub(super) fn judging(self, attempt: Attempt) -> Self {
        Self { attempt: Cell::new(Some(attempt)), ..self }
    }

    pub fn closer(&self) -> LinkCloser {
        LinkCloser(Rc::downgrade(&self.socket))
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
            Ok(Some(frame)) => {
                self.attempt.take().into_iter().for_each(Attempt::succeed);
                Ok(frame)
            }
            Ok(None) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it")),
            Err(ReadError::Io(error)) => Err(error),
            Err(error @ ReadError::Tls) => Err(io::Error::new(ErrorKind::InvalidData, error)),
            Err(ReadError::BadSize { size, .. }) => {
                Err(io::Error::new(ErrorKind::InvalidData, format!("a frame claims {size} bytes")))
            }
        }
    }
}
