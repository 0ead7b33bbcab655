//! The connections that clients and other nodes make, from the accept on.
//!
//! `requests.rs` is one client's life, and the place to start. It orders the requests, while `transport.rs` moves
//! their bytes within the shard's `budget.rs`. `connections.rs` watches over all that a shard has.

mod affinity;
mod authentication;
mod budget;
mod channel;
mod connections;
mod end;
mod nodes;
mod permits;
mod pipeline;
mod requests;
mod status;
mod transport;

pub use self::channel::{Accepted, Channel};
pub use self::connections::{Connections, Dispatcher};
pub use self::nodes::{MAX_GREETING_BYTES, greet_as_controller, serve_if_follower};
pub use self::permits::{Permit, Permits};

/// Operators set the level of these lines as part of `bobbin::server`.
const LOG: &str = "bobbin::server::connection";
