//! The link of a broker whose controller is in the same process.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::Bytes;

use crate::env::{Link, Signal};

/// Holds one frame in each direction.
#[derive(Default)]
struct Channel {
    frames: [RefCell<Option<Bytes>>; 2],
    is_closed: Cell<bool>,
    changed: Signal,
}

pub struct Pipe {
    channel: Rc<Channel>,
    end: usize,
}

pub fn pipe() -> (Pipe, Pipe) {
    let channel = Rc::new(Channel::default());
    (Pipe { channel: channel.clone(), end: 0 }, Pipe { channel, end: 1 })
}

impl Link for Pipe {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        let (channel, other) = (&self.channel, 1 - self.end);
        channel.changed.until(|| channel.frames[other].borrow().is_none() || channel.is_closed.get()).await;
        if channel.is_closed.get() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let frame = <[Bytes; 1]>::try_from(pieces).map_or_else(|pieces| pieces.concat().into(), |[whole]| whole);
        channel.frames[other].replace(Some(frame));
        channel.changed.notify();
        Ok(())
    }

    async fn receive(&self) -> io::Result<Bytes> {
        let channel = &self.channel;
        channel.changed.until(|| channel.frames[self.end].borrow().is_some() || channel.is_closed.get()).await;
        channel.changed.notify();
        channel.frames[self.end]
            .take()
            .ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it"))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.channel.is_closed.set(true);
        self.channel.changed.notify();
    }
}

pub enum AnyLink<L> {
    Local(Pipe),
    Remote(L),
}

impl<L: Link> Link for AnyLink<L> {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        match self {
            Self::Local(pipe) => pipe.send(pieces).await,
            Self::Remote(link) => link.send(pieces).await,
        }
    }

    async fn receive(&self) -> io::Result<Bytes> {
        match self {
            Self::Local(pipe) => pipe.receive().await,
            Self::Remote(link) => link.receive().await,
        }
    }
}
