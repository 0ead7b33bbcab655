//! What `bobbin` commands ask a broker where Kafka has no request. Each is one request in Kafka's framing, with a
//! private API key that ApiVersions does not list. Another broker closes the connection.

use bytes::Bytes;

use crate::types::codec::{Codec, Malformed, stored_fields, stored_variants};
use crate::types::{ErrorCode, LeaderEpoch, LogEnd, NodeId, Offset, PartitionId};

const API_KEY: i16 = 0x0B0C;
const VERSION: i16 = 0;
/// Correlation id 0, and a null client id.
const HEADER_END: [u8; 6] = [0, 0, 0, 0, 0xff, 0xff];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// The clients that this broker has served lately.
    Clients {},
    /// This broker's own replica, whether or not it leads.
    Replica { id: PartitionId },
    /// An unclean election of this replica, unless the partition has left `leader_epoch` or has a leader.
    Elect { id: PartitionId, leader_epoch: LeaderEpoch, node: NodeId },
}
stored_variants!(Question { 1 => Clients {}, 2 => Replica { id }, 3 => Elect { id, leader_epoch, node } });

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Refused { code: ErrorCode, message: String },
    Clients { clients: Vec<ClientUsage> },
    Replica { replica: ReplicaState },
    Elected {},
}
stored_variants!(Answer {
    1 => Refused { code, message },
    2 => Clients { clients },
    3 => Replica { replica },
    4 => Elected {},
});

/// The counts only rise, unless the broker restarts or forgets a client that has gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientUsage {
    pub user: String,
    pub client_id: String,
    pub connections: u32,
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub throttled_ms: u64,
}
stored_fields!(ClientUsage { user, client_id, connections, requests, bytes_in, bytes_out, throttled_ms });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaState {
    pub start: Offset,
    pub end: LogEnd,
    /// The last high watermark that it has heard of. More may have been committed.
    pub committed: Offset,
    /// Each leader epoch in the log, with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
}
stored_fields!(ReplicaState { start, end, committed, epochs });

impl Question {
    /// Without the size prefix.
    pub fn frame(&self) -> Bytes {
        let mut frame = (API_KEY, VERSION).to_bytes();
        frame.extend(HEADER_END);
        self.put(&mut frame);
        frame.into()
    }

    /// `None` for any other request.
    pub fn parse(frame: &[u8]) -> Option<Result<Self, Malformed>> {
        let rest = frame.strip_prefix(&API_KEY.to_be_bytes())?;
        let body = rest.strip_prefix(&VERSION.to_be_bytes()).and_then(|rest| rest.strip_prefix(&HEADER_END));
        Some(body.ok_or(Malformed).and_then(Self::from_bytes))
    }
}

impl Answer {
    /// Without the size prefix.
    pub fn frame(&self) -> Bytes {
        let mut frame = 0_i32.to_bytes();
        self.put(&mut frame);
        frame.into()
    }

    pub fn parse(frame: &[u8]) -> Result<Self, Malformed> {
        Self::from_bytes(frame.strip_prefix(&[0; 4]).ok_or(Malformed)?)
    }
}
