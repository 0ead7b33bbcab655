//! The link of a broker whose controller is in the same process.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::Rc;

use bytes::Bytes;

use crate::env::{Link, Signal};

/// Holds one frame in each direction.
#[derive(Default)]
struct Shared {
    frames: [RefCell<Option<Bytes>>; 2],
    is_closed: Cell<bool>,
    changed: Signal,
}

pub struct Pipe {
    shared: Rc<Shared>,
    end: usize,
}

pub fn pipe() -> (Pipe, Pipe) {
    let shared = Rc::new(Shared::default());
    (Pipe { shared: shared.clone(), end: 0 }, Pipe { shared, end: 1 })
}

impl Link for Pipe {
    async fn send(&self, pieces: Vec<Bytes>) -> io::Result<()> {
        let (shared, other) = (&self.shared, 1 - self.end);
        shared.changed.until(|| shared.frames[other].borrow().is_none() || shared.is_closed.get()).await;
        if shared.is_closed.get() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let frame = <[Bytes; 1]>::try_from(pieces).map_or_else(|pieces| pieces.concat().into(), |[whole]| whole);
        shared.frames[other].replace(Some(frame));
        shared.changed.notify();
        Ok(())
    }

    async fn receive(&self) -> io::Result<Bytes> {
        let shared = &self.shared;
        shared.changed.until(|| shared.frames[self.end].borrow().is_some() || shared.is_closed.get()).await;
        shared.changed.notify();
        shared.frames[self.end]
            .take()
            .ok_or_else(|| io::Error::new(ErrorKind::UnexpectedEof, "the other end closed it"))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.shared.is_closed.set(true);
        self.shared.changed.notify();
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
