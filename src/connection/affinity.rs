//! Notices when a connection's produces all go to one other shard. Served there, they would cross no mailbox, and
//! their bytes would stay in one core's cache.

use crate::types::ShardId;

const FIRST_STREAK: u32 = 16;

/// Travels with its connection.
pub struct Affinity {
    owner: Option<ShardId>,
    streak: u32,
    needed: u32,
}

impl Default for Affinity {
    fn default() -> Self {
        Self { owner: None, streak: 0, needed: FIRST_STREAK }
    }
}

impl Affinity {
    /// `owner` is the one shard that a produce went to, if there was only one. Gives the shard to move to.
    pub fn note(&mut self, owner: Option<ShardId>, here: ShardId) -> Option<ShardId> {
        self.streak = if owner == self.owner { self.streak.saturating_add(1) } else { 1 };
        self.owner = owner;
        let target = owner.filter(|&owner| owner != here && self.streak >= self.needed)?;
        // A move empties the pipeline, so a producer that goes from partition to partition soon stays put.
        self.needed = self.needed.saturating_mul(2);
        Some(target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn produces_until_move(affinity: &mut Affinity, owners: &[Option<u16>]) -> Option<usize> {
        let mut owners = owners.iter().cycle().take(1000);
        owners.position(|owner| affinity.note(owner.map(ShardId), ShardId(0)).is_some()).map(|at| at + 1)
    }

    #[test]
    fn only_a_steady_producer_moves_and_each_move_takes_longer() {
        let mut affinity = Affinity::default();
        for unsteady in [&[Some(0)][..], &[None], &[Some(1), Some(2)]] {
            assert_eq!(produces_until_move(&mut affinity, unsteady), None);
        }
        assert_eq!(produces_until_move(&mut affinity, &[Some(1)]), Some(16));
        assert_eq!(produces_until_move(&mut affinity, &[Some(2)]), Some(32));
    }
}
