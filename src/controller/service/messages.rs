//! What a broker and the active controller say over a session's link.
//!
//! The controller speaks first, with `Welcome` or `Standby`. So a broker learns whose cluster this is before it has
//! asked for anything, and a link that it has given up on never becomes a session.

use std::time::Duration;

use crate::config::Address;
use crate::controller::{Command, Outcome, Rejection};
use crate::metadata::Record;
use crate::types::codec::stored_enum;
use crate::types::{Id, LogEnd, NodeId, PartitionId};

/// How long a voter that is not active keeps a broker waiting, in case it becomes so.
pub const STANDBY_TIME: Duration = Duration::from_millis(500);
/// A broker has at most this many commands unanswered in each class.
pub const COMMANDS_IN_FLIGHT: usize = 512;

stored_enum! {
    pub enum ToController {
        /// `holds` is the index of the metadata that the broker has already.
        1 => Open { run: Id, holds: Option<u64> },
        2 => Heartbeat {},
        3 => Command { number: u64, command: Command },
        4 => LogEnds { question: u64, ends: Vec<Option<LogEnd>> },
    }
}

stored_enum! {
    pub enum ToBroker {
        /// `controller` is always given. `min_isr` is the controller's default, which should be the broker's too.
        8 => Welcome { controller: Option<NodeId>, cluster_id: String, incarnation: Id, applied: u64, min_isr: u32 },
        9 => Standby { leader: Option<NodeId>, address: Option<Address> },
        3 => Heartbeat {},
        /// All metadata up to `index`.
        4 => Image { index: u64, records: Vec<Record> },
        /// What follows the last `Image` or `Delta`, or what `Open` said was held.
        5 => Delta { index: u64, records: Vec<Record> },
        /// Comes after the metadata that it was decided on.
        6 => Outcome { number: u64, outcome: Result<Outcome, Rejection> },
        /// Replaces any earlier question.
        7 => AskLogEnds { question: u64, ids: Vec<PartitionId> },
    } else Legacy
}

/// Commands wait in two queues, at both ends, so that no flood of admin requests delays a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandClass {
    Urgent,
    Admin,
}

impl CommandClass {
    pub fn of(command: &Command) -> Self {
        match command {
            Command::Register(_)
            | Command::Unfence { .. }
            | Command::Retire(_)
            | Command::Fence { .. }
            | Command::ReplicasLost { .. }
            | Command::ReplicasRepaired { .. }
            | Command::ReplicasHalted { .. }
            | Command::ReplicasUnsynced { .. }
            | Command::DirectoryGenerations { .. }
            | Command::ReplicasRestored { .. }
            | Command::LogMismatches { .. }
            | Command::PublishCommonSettings { .. }
            | Command::ElectLongest(_)
            | Command::DirectoriesLost { .. }
            | Command::SetController(..)
            | Command::AlterIsr { .. }
            | Command::ElectUnclean(_)
            | Command::TakeProducerIds => Self::Urgent,
            _ => Self::Admin,
        }
    }
}
