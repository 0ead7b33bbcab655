//! Kafka's requests, one file for each. A handler routes and shapes the answer; the rules live further down.

mod access;
mod acls;
mod alter_configs;
mod answer;
mod api_versions;
mod audience;
mod backlog;
mod call;
mod caller;
mod client_quotas;
mod controller_listener;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod dispatch;
mod elect_leaders;
mod features;
mod fetch;
mod find_coordinator;
mod group;
mod hints;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod log_dirs;
mod metadata;
mod offset_for_leader_epoch;
mod operator;
mod produce;
mod producer_ids;
mod ration;
mod reassignments;
mod refusals;
mod rules;
pub mod sasl_authenticate;
pub mod sasl_handshake;
mod scatter;
mod scram_credentials;
mod served;
mod shapes;
mod transaction;
mod unregister_broker;
mod usage;
mod voters;
mod write_txn_markers;

use std::cell::RefCell;
use std::rc::Rc;

pub use self::access::Access;
pub use self::backlog::Backlog;
pub use self::call::{Call, Fatal};
pub use self::caller::{ANONYMOUS, Caller};
pub use self::controller_listener::serve_as_controller;
pub use self::produce::{Produce, Start};
use self::producer_ids::ProducerIds;
use self::ration::Ration;
pub use self::served::SERVED;
use self::usage::Usage;
use crate::env::Env;
use crate::shard::Shard;

/// What the handlers of one shard share.
pub struct Api<E: Env> {
    pub shard: Rc<Shard<E>>,
    pub usage: Usage,
    pub backlog: Rc<Backlog>,
    ration: Ration,
    sessions: RefCell<fetch::Sessions>,
    producer_ids: Rc<ProducerIds>,
}

impl<E: Env> Api<E> {
    pub fn new(shard: Rc<Shard<E>>) -> Self {
        let slots = shard.config.fetch_session_slots.div_ceil(shard.shard_count());
        let sessions = RefCell::new(fetch::Sessions::new(slots));
        let backlog = Rc::new(Backlog::new(shard.config.shard_memory()));
        Self {
            usage: Usage::default(),
            backlog,
            ration: Ration::default(),
            sessions,
            producer_ids: ProducerIds::start(&shard),
            shard,
        }
    }
}
