//! A socket as a link to another node.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};

use bytes::{Bytes, BytesMut};

use super::{Frames, ReadError, Socket};
use crate::env::{Link, MAX_FRAME_BYTES, Stream};
use crate::protocol::output::Output;

pub struct PeerLink<S: Stream> {
    socket: Rc<RefCell<Socket<S>>>,
    frames: RefCell<Frames>,
    arena: RefCell<BytesMut>,
    on_first_frame: Cell<Option<Box<dyn FnOnce()>>>,
    /// A send is pending, has failed or was dropped.
    is_mid_frame: Cell<bool>,
}

/// Ends a link from outside. Whoever uses it then sees what they would see if the other end had gone.
pub struct LinkCloser<S: Stream>(Weak<RefCell<Socket<S>>>);

impl<S: Stream> LinkCloser<S> {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn close(&self) {
        self.0.upgrade().inspect(|socket| socket.borrow().shut_down());
    }
}

impl<S: Stream> PeerLink<S> {
    /// `frames` holds whatever has been received already.
    pub fn new(socket: Socket<S>, mut frames: Frames) -> Self {
        frames.raise_limit(MAX_FRAME_BYTES);
        let (arena, on_first_frame, is_mid_frame) = Default::default();
        Self {
            socket: Rc::new(RefCell::new(socket)),
            frames: RefCell::new(frames),
            arena,
            on_first_frame,
            is_mid_frame,
        }
    }

    /// If no frame is ever received, `action` is dropped with the link.
    pub fn on_first_frame(self, action: impl FnOnce() + 'static) -> Self {
        Self { on_first_frame: Cell::new(Some(Box::new(action))), ..self }
    }

    pub fn closer(&self) -> LinkCloser<S> {
        LinkCloser(Rc::downgrade(&self.socket))
    }
}

impl<S: Stream> Link for PeerLink<S> {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        let mut output = Output::of_frame(pieces).ok_or(ErrorKind::InvalidInput)?;
        debug_assert!(
            !self.is_mid_frame.replace(true),
            "a send follows one that is pending, has failed or was dropped"
        );
        while !output.is_empty() {
            poll_fn(|cx| self.socket.borrow_mut().poll_send(cx, &mut output)).await?;
        }
        self.is_mid_frame.set(false);
        Ok(())
    }

    async fn receive(&self) -> io::Result<Bytes> {
        let next = poll_fn(|cx| {
            self.frames.borrow_mut().poll_next(cx, &mut self.socket.borrow_mut(), &mut self.arena.borrow_mut())
        });
        match next.await {
            Ok(Some(frame)) => {
                self.on_first_frame.take().into_iter().for_each(|action| action());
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
