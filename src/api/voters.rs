//! AddRaftVoter and RemoveRaftVoter. A controller has told the quorum its address and its directory itself, so those
//! of a request are only compared with them.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, ApiKey, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};

use super::shapes::verdict;
use super::{Access, Api, Call, Fatal};
use crate::controller::{Command, Rejection, VoterChange};
use crate::env::Env;
use crate::metadata::{Image, QuorumRole};
use crate::protocol::output::Output;
use crate::types::{ErrorCode, Id, NodeId};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn serve(
    call: &Call,
    image: &Image,
    carry_out: impl AsyncFnOnce(VoterChange) -> Result<(), Rejection>,
) -> Result<Output, Fatal> {
    let (cluster_id, change) = if call.api == ApiKey::AddRaftVoter {
        let request: AddRaftVoterRequest = call.decode()?;
        let addresses = request.listeners.iter().map(|it| (it.host.as_str(), it.port).into()).collect();
        (request.cluster_id, VoterChange::AddAt(NodeId(request.voter_id), Id(request.voter_directory_id), addresses))
    } else {
        let request: RemoveRaftVoterRequest = call.decode()?;
        (request.cluster_id, VoterChange::Remove(NodeId(request.voter_id), Id(request.voter_directory_id)))
    };
    let (ours, is_removal) = (&image.founding.cluster_id, change.is_removal());
    let (code, message) = verdict(&match cluster_id.filter(|id| !id.is_empty() && id.as_str() != ours) {
        Some(_) => Err(Rejection::new(ErrorCode::InconsistentClusterId, format!("This is cluster {ours}."))),
        None if matches!(change, VoterChange::Remove(NodeId(..0), _)) => {
            Err(Rejection::new(ErrorCode::InvalidRequest, "A voter's id is not negative."))
        }
        None => carry_out(change).await,
    });
    if is_removal {
        call.answer(RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message))
    } else {
        call.answer(AddRaftVoterResponse::default().with_error_code(code).with_error_message(message))
    }
}

impl<E: Env> Api<E> {
    /// Removing the leader ends the session that asked for it, so this asks its successor how that has ended.
    pub(super) async fn change_voters(&self, change: VoterChange, access: &Access) -> Result<(), Rejection> {
        let (deadline, mut is_again) = (self.shard.env.now() + PATIENCE, false);
        loop {
            let Err(rejection) = self.forward(access, Command::ChangeVoters(change.clone())).await else {
                return Ok(());
            };
            let role = self.shard.view().image.controllers.get(&change.node()).map(|controller| controller.role);
            match rejection.code {
                ErrorCode::DuplicateVoter if is_again => return Ok(()),
                ErrorCode::VoterNotFound if is_again && role == Some(QuorumRole::Dismissed) => return Ok(()),
                ErrorCode::RequestTimedOut | ErrorCode::NotLeaderOrFollower if self.shard.env.now() < deadline => {
                    is_again = true
                }
                _ => return Err(rejection),
            }
        }
    }
}
