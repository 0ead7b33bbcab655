//! AddRaftVoter and RemoveRaftVoter. A controller has told the quorum its address and its directory itself, so those
//! of a request are only compared with them.

use std::time::Duration;

use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, ApiKey, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use tracing::info;

use super::convert::invalid;
use super::prelude::*;
use crate::controller::service::Service;
use crate::controller::{Command, Rejection, VoterChange};
use crate::metadata::{Image, QuorumRole};
use crate::types::{Id, NodeId};

const LONGEST_WAIT: Duration = Duration::from_secs(20);

async fn serve(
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
    let (ours, is_removal) = (&image.identity.cluster_id, change.is_removal());
    let outcome = match cluster_id.filter(|id| !id.is_empty() && id.as_str() != ours) {
        Some(_) => Err(Rejection::new(ErrorCode::InconsistentClusterId, format!("This is cluster {ours}."))),
        None if matches!(change, VoterChange::Remove(NodeId(..0), _)) => Err(invalid("A voter's id is not negative.")),
        None => carry_out(change).await,
    };
    match is_removal {
        true => call.answer(answer_for!(RemoveRaftVoterResponse, &outcome)),
        false => call.answer(answer_for!(AddRaftVoterResponse, &outcome)),
    }
}

impl Handler for AddRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! {
        cluster_id: string,
        timeout_ms: i32,
        voter_id: i32,
        voter_directory_id: uuid,
        listeners: [{ name: string, host: string, port: i16 }],
    };
    const RULE: Rule = Rule::Cluster(Operation::Alter);
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        serve_at_broker(api, &call, access).await
    }

    async fn serve_as_controller<E: Env>(at: &Service<E>, call: Call, access: &Access) -> Result<Output, Fatal> {
        serve_at_controller(at, &call, access).await
    }
}

impl_answer! { AddRaftVoterResponse, message: error_message, errors: error_code }

impl Handler for RemoveRaftVoterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const SHAPE: Shape = shape! { cluster_id: string, voter_id: i32, voter_directory_id: uuid };
    const RULE: Rule = Rule::Cluster(Operation::Alter);
    const CONTROLLER_RULE: Option<Rule> = Some(Self::RULE);

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        serve_at_broker(api, &call, access).await
    }

    async fn serve_as_controller<E: Env>(at: &Service<E>, call: Call, access: &Access) -> Result<Output, Fatal> {
        serve_at_controller(at, &call, access).await
    }
}

impl_answer! { RemoveRaftVoterResponse, message: error_message, errors: error_code }

async fn serve_at_broker<E: Env>(api: &Api<E>, call: &Call, access: &Access) -> Result<Output, Fatal> {
    serve(call, &api.shard.view().image, async |change| change_voters(api, change, access).await).await
}

async fn serve_at_controller<E: Env>(controller: &Service<E>, call: &Call, access: &Access) -> Result<Output, Fatal> {
    let carry_out = async |change| {
        info!("{:?} asks to change the voters: {change:?}", access.subject.principal);
        controller.change_voters(change).await
    };
    serve(call, &controller.quorum.image(), carry_out).await
}

/// Removing the leader ends the session that asked for it, so this asks its successor how that has ended.
async fn change_voters<E: Env>(api: &Api<E>, change: VoterChange, access: &Access) -> Result<(), Rejection> {
    let (deadline, mut is_again) = (api.shard.env.now() + LONGEST_WAIT, false);
    loop {
        let Err(rejection) = api.forward(access, Command::ChangeVoters(change.clone())).await else {
            return Ok(());
        };
        let role = api.shard.view().image.controllers.get(&change.node()).map(|controller| controller.role);
        match rejection.code {
            ErrorCode::DuplicateVoter if is_again => return Ok(()),
            ErrorCode::VoterNotFound if is_again && role == Some(QuorumRole::Dismissed) => return Ok(()),
            ErrorCode::RequestTimedOut | ErrorCode::NotLeaderOrFollower if api.shard.env.now() < deadline => {
                is_again = true
            }
            _ => return Err(rejection),
        }
    }
}
