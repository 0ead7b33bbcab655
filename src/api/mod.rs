//! Kafka's requests, one file for each. A handler routes and shapes the answer; the rules live further down.

mod access;
mod acls;
mod alter_configs;
mod answer;
mod api_versions;
mod audience;
mod auto_create;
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
mod metadata_cache;
mod metadata_rate;
mod offset_for_leader_epoch;
mod operator;
mod produce;
mod producer_ids;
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
use self::auto_create::AutoCreator;
pub use self::backlog::Backlog;
pub use self::call::{Call, Fatal};
pub use self::caller::{ANONYMOUS, Caller};
pub use self::controller_listener::serve_as_controller;
pub use self::fetch::PoolId;
use self::metadata_cache::MetadataCache;
pub use self::produce::{Produce, Start};
use self::producer_ids::ProducerIds;
pub use self::served::SERVED;
use self::usage::Usage;
use crate::env::{Env, MemoryUse};
use crate::shard::Shard;

/// What the handlers of one shard share.
pub struct Api<E: Env> {
    pub shard: Rc<Shard<E>>,
    pub usage: Usage,
    pub backlog: Rc<Backlog>,
    pub pools: fetch::Pools,
    metadata_cache: MetadataCache,
    auto_creator: Rc<AutoCreator>,
    sessions: RefCell<fetch::Sessions>,
    producer_ids: Rc<ProducerIds>,
}

impl<E: Env> Api<E> {
    pub fn new(shard: Rc<Shard<E>>) -> Self {
        let slots = shard.config.fetch_session_slots.div_ceil(shard.shard_count());
        let memory = shard.config.shard_memory();
        let sessions = RefCell::new(fetch::Sessions::new(slots, memory));
        let backlog = Rc::new(Backlog::new(memory));
        Self {
            usage: Usage::default(),
            backlog,
            pools: fetch::Pools::new(memory),
            metadata_cache: MetadataCache::new(memory),
            auto_creator: Rc::default(),
            sessions,
            producer_ids: ProducerIds::start(&shard),
            shard,
        }
    }

    /// Fits the shares to what the process has left. Caches shrink a step with each call.
    pub fn note_memory_use(&self, memory: MemoryUse) {
        self.shard.fit_caches(memory);
        self.backlog.note_memory_use(memory);
        self.pools.note_memory_use(memory);
        self.sessions.borrow_mut().note_memory_use(memory);
    }
}
