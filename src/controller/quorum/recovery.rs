//! Makes one stopped voter the whole quorum, after most of the others have been lost for good.
//!
//! Its log may lack what was committed last. So every counter jumps past whatever the lost entries could have given
//! out, and every broker must register again, and replicated partitions wait for an unclean election.

use super::membership::Membership;
use super::memory::Applied;
use super::wal::{Snapshot, Update, Vote, Wal};
use super::{Settings, bootstrap};
use crate::env::Env;
use crate::metadata::{Broker, BrokerState, Image, Partition, QuorumRole, Record};
use crate::storage::{METADATA_LOG, StorageError};
use crate::types::level::unsupported;
use crate::types::{Id, NodeId};

const EPOCH_JUMP: i32 = 100_000;
const JUMP: i64 = 1_000_000_000;

/// What the voter's log held.
pub struct Found {
    pub term: u64,
    pub index: u64,
    pub voters: Vec<NodeId>,
    pub image: Image,
}

/// Changes nothing unless `executes`.
pub async fn recover(env: &impl Env, settings: &Settings, executes: bool) -> Result<Found, StorageError> {
    let no_log = || StorageError::Mismatch(format!("{} has no metadata log to recover from", settings.root.display()));
    Wal::open(env, &settings.root.join(METADATA_LOG)).await?.ok_or_else(no_log)?;
    let (mut wal, own, log) = bootstrap::open(env, settings).await?;
    let mut applied = log.applied.clone();
    if applied.index == 0 {
        return Err(no_log());
    }
    // Entries that it does not know to be committed may be so all the same.
    for entry in log.after(applied.index).into_iter().flatten() {
        applied.apply(entry).map_err(|why| wal.damaged(why))?;
    }
    let Applied { index, term, membership, image } = applied;
    let found = Found { term, index, voters: membership.voters.iter().map(|voter| voter.node).collect(), image };
    let level = found.image.level;
    if level > settings.max_level {
        return Err(StorageError::Mismatch(unsupported(level, settings.max_level)));
    }
    if executes {
        let mut image = Image::default();
        found.image.to_records().into_iter().for_each(|record| image.replay(&started_anew(record, own.node)));
        image.replay(&Record::QuorumRecovered { times: image.recoveries + 1 });
        image.replay(&Record::BrokerUnregistered { id: NodeId(-1), next_epoch: image.first_broker_epoch + JUMP });
        let (index, term) = (index + JUMP as u64, log.vote.term + EPOCH_JUMP as u64);
        let state =
            Applied { index, term, membership: Membership { voters: vec![own], learners: Vec::new() }, image }.pack();
        let rest = Update { vote: Vote { term, candidate: 0, commit: index }, entries: Vec::new() };
        wal.restart(&Snapshot { own, state, rest }, level, settings.snapshot_slack).await?;
    }
    Ok(found)
}

fn started_anew(mut record: Record, survivor: NodeId) -> Record {
    match &mut record {
        Record::ProducerIdsTaken { next } => *next += JUMP,
        Record::BrokerRegistered { broker: Broker { epoch, run, state, .. } } => {
            (*epoch, *run, *state) = (*epoch + JUMP, Id::default(), BrokerState::Fenced);
        }
        Record::ControllerChanged { node, controller: Some(controller) } => {
            controller.role = if *node == survivor { QuorumRole::Voter } else { QuorumRole::Dismissed };
        }
        Record::TopicCreated { partitions, .. } => {
            for partition in partitions {
                let Partition { replicas, isr, leader, leader_epoch, epoch, eligible, last_known, .. } = partition;
                // The ISR may have changed since, so only the ends of the logs can show which is whole.
                eligible.append(isr);
                if replicas.len() > 1 {
                    (*eligible, *last_known) = (Vec::new(), None);
                    partition.last_eligible.clear();
                }
                (*leader, leader_epoch.0, *epoch) = (None, leader_epoch.0 + EPOCH_JUMP, *epoch + EPOCH_JUMP);
            }
        }
        _ => {}
    }
    record
}
