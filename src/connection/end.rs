//! Why a client's connection ends.

use std::io;

use kafka_protocol::messages::ApiKey;

use super::authentication::Denial;
use crate::api::Fatal;
use crate::net::ReadError;
use crate::protocol::peer::BadHello;

#[derive(Debug, thiserror::Error)]
pub enum End {
    #[error("the client closed it")]
    Closed,
    #[error("the broker is stopping")]
    Stopping,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("it stalled while unfinished requests and unread responses were over their share of memory.budget.bytes")]
    Stalled,
    #[error("a {0:?} request has more items than a shard's part of memory.budget.bytes can hold")]
    TooHeavy(ApiKey),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(ReadError),
    #[error(transparent)]
    Request(#[from] Fatal),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Hello(#[from] BadHello),
    #[error(
        "another node takes this listener for its own: check inter.broker.listener.name and controller.quorum.voters"
    )]
    WrongListener,
    #[error("a request of the bobbin command is malformed, or of another version")]
    BadQuestion,
}

impl End {
    /// Whether an operator need not hear of it.
    pub fn is_ordinary(&self) -> bool {
        matches!(self, Self::Closed | Self::Stopping | Self::Idle | Self::Io(_))
    }
}
