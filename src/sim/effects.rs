//! Gives a partition or a leader an event without a shard, and shows what it asks for.

use super::executor::Sim;
use crate::metadata::Image;
use crate::protocol::validate::Checked;
use crate::replica::{Acks, Append, Appended, Context, Effect, Settings, Turn};
use crate::types::{ErrorCode, PartitionId};

/// For events that do not depend on the cluster.
pub fn effects_of<T>(sim: &Sim, event: impl FnOnce(&mut Context<'_, Sim, T>)) -> Vec<Effect<T>> {
    thread_local!(static NO_CLUSTER: Image = Image::default());
    NO_CLUSTER.with(|cluster| effects_in(sim, cluster, &Settings::default(), event))
}

pub fn effects_in<T>(
    sim: &Sim,
    cluster: &Image,
    settings: &Settings,
    event: impl FnOnce(&mut Context<'_, Sim, T>),
) -> Vec<Effect<T>> {
    let mut effects = Vec::new();
    event(&mut Context { clock: sim, cluster, settings, is_closing: false, effects: &mut effects });
    effects
}

/// A client's batch, as the first request on its connection.
pub fn append(id: PartitionId, batch: Checked, acks: Acks) -> Append {
    Append { id, batch, acks, claim: None, turn: Turn::of_new_connection() }
}

/// The answers and refusals among them.
pub fn answers<T>(effects: Vec<Effect<T>>) -> impl Iterator<Item = (T, Result<Appended, ErrorCode>)> {
    effects.into_iter().filter_map(|effect| match effect {
        Effect::Answer(token, result) => Some((token, result)),
        Effect::Refuse(token, _, code) => Some((token, Err(code))),
        _ => None,
    })
}
