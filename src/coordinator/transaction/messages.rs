//! What a transaction's coordinator is asked, what it answers, and what it has others do.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Phase, State};
use crate::coordinator::typed::typed_requests;
use crate::coordinator::{Name, Producer};
use crate::protocol::marker::{Marker, Outcome};
use crate::types::codec::stored_fields;
use crate::types::{ErrorCode, PartitionId};

#[derive(Clone, Debug)]
pub enum Request {
    Init(Name, Init),
    AddPartitions(Name, AddPartitions),
    End(Name, End),
    Describe(Name),
    /// A page of the ids that come after the one named.
    List(Arc<Filter>, Option<Name>),
}

impl Request {
    /// Empty for a listing, which is about no single id.
    pub fn id(&self) -> &str {
        match self {
            Self::Init(id, _) | Self::AddPartitions(id, _) | Self::End(id, _) | Self::Describe(id) => id,
            Self::List(..) => "",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Init {
    pub timeout_ms: i32,
    /// Given by a client that wants to go on after an error, unless it has been replaced (KIP-360).
    pub known: Option<Producer>,
    /// A producer id that nobody has had, in case one is needed.
    pub spare_id: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct AddPartitions {
    pub producer: Producer,
    pub partitions: Vec<PartitionId>,
    /// Otherwise it only asks whether they are in the transaction.
    pub adds: bool,
}
stored_fields!(AddPartitions { producer, partitions, adds });

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub producer: Producer,
    pub outcome: Outcome,
    /// The client takes a new epoch from the answer.
    pub is_v2: bool,
    pub spare_id: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Filter {
    pub phases: Vec<Phase>,
    /// Passes all if it is empty.
    pub producer_ids: BTreeSet<i64>,
    pub older_than_ms: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: Name,
    pub producer_id: i64,
    pub phase: Phase,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    /// What the client is to use from now on.
    Producer(Producer),
    /// One for each partition.
    Added(Vec<Result<(), ErrorCode>>),
    Described(Box<State>),
    /// With the id to go on after, unless this page is the last.
    Listed(Vec<Listed>, Option<Name>),
}

typed_requests! {
    fn init(id: Name, init: Init) -> Producer: Self::Init(id, init), Response::Producer(it) => it;
    fn add_partitions(id: Name, add: AddPartitions) -> Vec<Result<(), ErrorCode>>:
        Self::AddPartitions(id, add), Response::Added(it) => it;
    fn end(id: Name, end: End) -> Producer: Self::End(id, end), Response::Producer(it) => it;
    fn describe(id: Name) -> State: Self::Describe(id), Response::Described(it) => *it;
    fn list(filter: Arc<Filter>, after: Option<Name>) -> (Vec<Listed>, Option<Name>):
        Self::List(filter, after), Response::Listed(listed, next) => (listed, next);
}

pub type Answer = Result<Response, ErrorCode>;

/// Write this marker to these partitions, however long it takes, and then call `Transactions::complete`.
#[derive(Debug, PartialEq, Eq)]
pub struct WriteMarkers {
    pub id: Name,
    pub marker: Marker,
    pub partitions: Vec<PartitionId>,
}
