//! A socket, and all that goes with it from one shard to another.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Permit;
use super::affinity::Affinity;
use super::authentication::Authentication;
use crate::env::Stream;
use crate::net::{Frames, PeerLink, ReleasedSocket, Socket};
use crate::security::Authenticator;

pub struct Channel<T> {
    pub peer: SocketAddr,
    pub(super) socket: T,
    pub(super) listener: Arc<str>,
    pub(super) authentication: Authentication,
    pub(super) frames: Frames,
    pub(super) affinity: Affinity,
    /// Counts it against `max.connections.per.ip`.
    pub(super) address_permit: Option<Permit>,
}

/// A channel on its way to a shard.
pub type Accepted<S> = Channel<ReleasedSocket<S>>;

impl<T> Channel<T> {
    /// Without "User:".
    pub fn user(&self) -> Arc<str> {
        self.authentication.user()
    }

    pub(super) fn map_socket<U>(self, change: impl FnOnce(T) -> U) -> Channel<U> {
        let Self { peer, socket, listener, authentication, frames, affinity, address_permit } = self;
        Channel { peer, socket: change(socket), listener, authentication, frames, affinity, address_permit }
    }
}

impl<S: Stream> Accepted<S> {
    /// `authenticator` is that of the listener that it came in by.
    pub fn new(
        stream: S::Released,
        peer: SocketAddr,
        authenticator: Arc<Authenticator>,
        max_request_bytes: usize,
        address_permit: Option<Permit>,
    ) -> Self {
        Self {
            peer,
            socket: ReleasedSocket::new(stream),
            listener: authenticator.listener.as_str().into(),
            authentication: Authentication::new(authenticator),
            frames: Frames::new(max_request_bytes),
            affinity: Affinity::default(),
            address_permit,
        }
    }

    pub fn adopt(self) -> Channel<Socket<S>> {
        self.map_socket(ReleasedSocket::adopt)
    }
}

impl<S: Stream> Channel<Socket<S>> {
    /// For another node's connection, after its hello.
    pub fn into_link(self) -> PeerLink<S> {
        PeerLink::new(self.socket, self.frames)
    }
}
