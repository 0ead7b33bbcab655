//! The checkers. They remember what crashes forget, and panic at the first contradiction.

mod groups;
mod ledger;
mod outcome;
mod shortfalls;
mod transactions;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

pub use self::groups::{Commit, Owned, Ownership};
pub use self::ledger::{Entry, Ledger, Role, records_in};
pub use self::transactions::{Fate, Transactions};
pub use self::watch::{watch_replicas, watch_voter};
use crate::metadata::{Image, Partition};
use crate::types::{Id, LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(Default)]
pub struct Audit {
    pub ledger: RefCell<Ledger>,
    pub transactions: RefCell<Transactions>,
    /// The latest that any voter has applied, with its index.
    newest: RefCell<(u64, Image)>,
    /// By the cluster's incarnation and an index.
    digests: RefCell<BTreeMap<(Id, u64), u32>>,
    controllers: RefCell<BTreeMap<(Id, u64), NodeId>>,
    /// Each with the broker epoch of its run.
    leaders: RefCell<BTreeMap<(PartitionId, LeaderEpoch), (NodeId, i64)>>,
    /// The latest that any node has known.
    states: RefCell<BTreeMap<PartitionId, Partition>>,
    /// The highest that any leader has had.
    high_watermarks: RefCell<BTreeMap<PartitionId, Offset>>,
    shortfalls: RefCell<shortfalls::Shortfalls>,
    excused: Cell<Option<NodeId>>,
    doomed: Cell<Option<NodeId>>,
    pub last_words: RefCell<Option<String>>,
}

impl Audit {
    pub fn image(&self) -> Image {
        self.newest.borrow().1.clone()
    }

    /// For a snapshot that nothing can tell from a crash. Its replicas may be elected, and must still cost no record.
    pub fn excuse_short_replica(&self, node: i32) {
        self.excused.set(Some(NodeId(node)));
    }

    /// Lets one node give up. For any other that is a violation.
    pub fn expect_failure_of(&self, node: i32) {
        self.doomed.set(Some(NodeId(node)));
    }

    pub fn note_failure(&self, node: NodeId, why: String) {
        assert_eq!(self.doomed.get(), Some(node), "node {} has given up: {why}", node.0);
        self.last_words.replace(Some(why));
    }
}
