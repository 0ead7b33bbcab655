//! What travels on a stream of bytes: TLS, and frames with a size prefix.

mod frames;
mod link;
mod socket;

pub use self::frames::{Frames, ReadError};
pub use self::link::{LinkCloser, PeerLink};
pub use self::socket::{ReleasedSocket, Socket};
