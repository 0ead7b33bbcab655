//! The controller decides changes to the cluster as records. The quorum commits them, and replay applies them.

mod acls;
mod brokers;
mod commands;
mod draft;
mod elections;
mod features;
mod internal;
mod isr;
mod note;
mod partition_change;
mod placement;
pub mod quorum;
mod quotas;
mod reassign;
mod restored;
pub mod service;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod users;

pub use self::commands::{
    BrokerRun, Command, FenceCause, Forwarded, IsrChange, Outcome, Rejection, UncleanElection, VoterChange,
};
use self::draft::Draft;
pub use self::elections::{wants_longest_log, wants_unclean_election};
pub use self::features::Finalize;
pub use self::internal::internal_topic;
pub use self::note::Note;
pub use self::quotas::QuotaChange;
pub use self::reassign::Reassignment;
pub use self::restored::MismatchReport;
pub use self::settings::Configure;
pub use self::topics::{MorePartitions, NewTopic, TopicRef, check_topic_name};
pub use self::users::{CredentialChange, SeedUsers};
use crate::config::BrokerConfig;
use crate::metadata::{Image, Record};
use crate::types::{ErrorCode, Id};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// The outcome may be told, and the notes logged, only once the records are committed.
#[derive(Debug)]
pub struct Decision {
    pub records: Vec<Record>,
    pub outcome: Outcome,
    /// A line for each change of a broker, a leader or an ISR, with its reason.
    pub notes: Vec<Note>,
}

impl Decision {
    fn new(records: Vec<Record>, outcome: Outcome) -> Self {
        Self { records, outcome, notes: Vec::new() }
    }

    fn done(records: impl IntoIterator<Item = Record>) -> Self {
        Self::new(Vec::from_iter(records), Outcome::Done)
    }
}

pub fn decide(
    image: &Image,
    config: &BrokerConfig,
    command: Command,
    random: impl FnMut() -> u64,
) -> Result<Decision, Rejection> {
    command.check_level(image.level)?;
    let draft = || Draft::new(image, config);
    match command {
        Command::Register(broker) => brokers::register(draft(), broker),
        Command::Unfence { broker, lost } => brokers::unfence(draft(), broker, lost),
        Command::Retire(broker) => brokers::retire(draft(), broker),
        Command::Fence { broker, cause } => brokers::fence(draft(), broker, cause),
        Command::ReplicasRepaired { broker, ids } => brokers::each_replica(draft(), broker, ids, brokers::regain),
        Command::ReplicasLost { broker, ids } => brokers::each_replica(draft(), broker, ids, brokers::lose),
        Command::ReplicasHalted { broker, ids } => brokers::each_replica(draft(), broker, ids, brokers::halt),
        Command::ReplicasUnsynced { broker, ids } => {
            brokers::each_replica(draft(), broker, ids, brokers::mark_unsynced)
        }
        Command::DirectoryGenerations { broker, directories, count } => {
            restored::record_generations(draft(), broker, &directories, count)
        }
        Command::ReplicasRestored { broker, ids } => {
            brokers::each_replica(draft(), broker, ids, restored::mark_restored)
        }
        Command::LogMismatches { leader, reports } => restored::resolve_mismatches(draft(), leader, &reports),
        Command::AlterIsr { leader, changes } => isr::alter(draft(), leader, &changes),
        Command::ElectPreferred(None) => Ok(elections::rebalance(draft())),
        Command::ElectPreferred(Some(ids)) => Ok(elections::preferred(draft(), &ids)),
        Command::AskUnclean(_) => {
            Err(Rejection::new(ErrorCode::InvalidRequest, "An unclean election needs the ends of the replicas' logs."))
        }
        Command::DescribeQuorum | Command::ChangeVoters(_) => {
            Err(Rejection::new(ErrorCode::InvalidRequest, "Only the quorum knows its state."))
        }
        Command::SetController(node, controller) => {
            Ok(Decision::done([Record::ControllerChanged { node, controller }]))
        }
        Command::Reassign { changes, may_change_factor } => Ok(reassign::alter(draft(), changes, may_change_factor)),
        Command::DirectoriesLost { broker, directories, ids } => {
            brokers::lose_directories(draft(), broker, &directories, ids)
        }
        Command::Cordon { broker, is_cordoned } => placement::cordon(draft(), broker, is_cordoned),
        Command::Unregister(node) => brokers::unregister(draft(), node),
        Command::ConfigureBroker(change) => settings::configure_broker(image, config, change),
        Command::PublishCommonSettings { node, settings } => {
            Ok(settings::publish_common(image, config, node, settings))
        }
        Command::SetQuotas(change) => quotas::set(image, change),
        Command::SetCredential(change) => users::set(image, change),
        Command::OfferDecoyKey(key) => Ok(users::offer_decoy_key(image, key)),
        Command::SeedUsers(seeds) => Ok(users::seed(image, seeds)),
        Command::AddAcls(new) => Ok(acls::add(image, new)),
        Command::RemoveAcls(filter) => acls::remove(image, &filter),
        Command::Finalize(request) => features::finalize(image, request),
        Command::Forwarded(forwarded) => decide(image, config, *forwarded.command, random),
        Command::ElectChosen { id, leader_epoch, node } => elections::chosen(draft(), id, leader_epoch, node),
        Command::ElectUnclean(elections) => Ok(elections::unclean(draft(), &elections)),
        Command::ElectLongest(elections) => Ok(elections::longest(draft(), &elections)),
        Command::CreateTopic(topic) => topics::create(image, config, topic, Id::generate(random)),
        Command::CreateInternalTopic(mut topic) => {
            let brokers = placement::open_brokers(image).count().max(1).try_into().unwrap_or(i16::MAX);
            topic.replication_factor = topic.replication_factor.min(brokers);
            topics::create(image, config, topic, Id::generate(random))
        }
        Command::AddPartitions(more) => topics::add_partitions(image, config, more),
        Command::ConfigureTopic(change) => settings::configure_topic(draft(), change),
        Command::ConfigureGroup(change) => settings::configure_group(image, config, change),
        Command::DeleteTopic(topic) => topics::delete(image, &topic),
        Command::TakeProducerIds => {
            let ids = image.next_producer_id..image.next_producer_id + PRODUCER_ID_BLOCK;
            Ok(Decision::new(vec![Record::ProducerIdsTaken { next: ids.end }], Outcome::ProducerIds(ids)))
        }
    }
}
