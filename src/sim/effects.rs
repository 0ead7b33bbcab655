//! Gives a partition or a leader an event without a shard, and shows what it asks for.

use super::executor::Sim;
use crate::metadata::Image;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Append, Appended, Context, Effect, PipelinePosition, Settings};
use crate::types::{ErrorCode, PartitionId, Waiter};

/// For events that do not depend on the cluster.
pub fn effects_of(sim: &Sim, event: impl FnOnce(&mut Context<'_, Sim>)) -> Vec<Effect> {
    thread_local!(static NO_CLUSTER: Image = Image::default());
    NO_CLUSTER.with(|cluster| effects_in(sim, cluster, &Settings::default(), event))
}

pub fn effects_in(
    sim: &Sim,
    cluster: &Image,
    settings: &Settings,
    event: impl FnOnce(&mut Context<'_, Sim>),
) -> Vec<Effect> {
    let mut effects = Vec::new();
    event(&mut Context { clock: sim, cluster, settings, is_closing: false, effects: &mut effects });
    effects
}

/// A client's batch, as the first request on its connection.
pub fn append(id: PartitionId, batch: Checked, acks: Acks) -> Append {
    Append { id, batch, acks, transaction: None, position: PipelinePosition::of_new_connection() }
}

/// The answers and refusals among them.
pub fn answers(effects: Vec<Effect>) -> impl Iterator<Item = (Waiter, Result<Appended, ErrorCode>)> {
    effects.into_iter().filter_map(|effect| match effect {
        Effect::Answer(waiter, result) => Some((waiter, result)),
        Effect::Refuse(waiter, _, code) => Some((waiter, Err(code))),
        _ => None,
    })
}
