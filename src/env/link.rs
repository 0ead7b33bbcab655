//! Connections between nodes.

use std::io;

use bytes::Bytes;

use super::Stream;

/// Room for the image of a cluster with the most partitions allowed.
pub const MAX_FRAME_BYTES: usize = 256 << 20;

/// Carries whole frames, in order. One send and one receive may be pending together. Dropping it closes it.
pub trait Link: 'static {
    /// Sends the pieces as one frame. After a send that failed or was dropped, the link is of no more use.
    fn send(&self, pieces: Vec<Bytes>) -> impl Future<Output = io::Result<()>>;

    /// May be dropped and called again. A close is an error.
    fn receive(&self) -> impl Future<Output = io::Result<Bytes>>;
}

/// What a node is dialled as, which decides the listener and so the credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Controller,
}

pub trait Network {
    type Stream: Stream;
    type Link: Link;

    /// Bare TCP. Has no timeout of its own. A port that nobody listens on gives `ConnectionRefused`.
    fn connect(&self, host: &str, port: u16) -> impl Future<Output = io::Result<Self::Link>>;

    /// As `connect`, and then through the listener's TLS and SASL, where there are such things.
    fn connect_to(&self, _role: Role, host: &str, port: u16) -> impl Future<Output = io::Result<Self::Link>> {
        self.connect(host, port)
    }
}
