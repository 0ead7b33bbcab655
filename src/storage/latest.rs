//! The file `journal.latest`, which says how far each shard's checkpoint and journal have come. It lies outside their
//! directory, so recovery can tell when one of them is missing or has been put back from an older copy.
//!
//! It is written after what it speaks of, and synced only when it takes something back. So it may say too little, or
//! nothing, but never too much.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use tracing::debug;

use super::sealed::Format;
use super::{At, StorageError, Store, if_present, layout};
use crate::env::Env;
use crate::types::codec::{Codec, stored_fields};
use crate::types::{Level, ShardId};

const FORMAT: Format = Format { magic: b"BOBBINLT", version: 1 };
/// Each shard has one sealed record, at a multiple of this.
const SLOT_LEN: usize = 64;
const SEALED_LEN: usize = 40;
/// While a shard writes, its record is renewed after this many times `Tuning::vouch_delay`.
const DELAY_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub struct Latest {
    pub run: u64,
    /// How many checkpoints the shard has written in this run.
    pub checkpoints: u64,
    /// The sequence number of the journal's next commit.
    pub sequence: u64,
    /// Whether there is a list of the topics that are acknowledged from memory.
    pub has_register: bool,
    /// Before level 4, a release that knows nothing of this file may have run since.
    pub is_binding: bool,
}
stored_fields!(Latest { run, checkpoints, sequence, has_register, is_binding });

impl Latest {
    /// For a shard that has yet to write anything.
    pub fn new(run: u64, level: Level) -> Self {
        Self { run, checkpoints: 0, sequence: 0, has_register: false, is_binding: level >= Level::Four }
    }

    pub async fn read_all(env: &impl Env, root: &Path) -> Result<BTreeMap<ShardId, Self>, StorageError> {
        let path = layout::latest(root);
        let file = if_present(env.read_small(&path).await).at(&path)?.unwrap_or_default();
        let unseal = |slot: &[u8]| FORMAT.unseal(slot.get(..SEALED_LEN)?, &path, |_, body| Self::from_bytes(body)).ok();
        let slots = (0..=u16::MAX).map(ShardId).zip(file.chunks(SLOT_LEN));
        Ok(slots.filter_map(|(shard, slot)| Some((shard, unseal(slot)?))).collect())
    }

    /// A failure leaves an earlier record, which is still true.
    pub async fn write(self, env: &impl Env, root: &Path, shard: ShardId) {
        let (path, record) = (layout::latest(root), FORMAT.seal(|out| self.put(out)));
        debug_assert_eq!(record.len(), SEALED_LEN);
        if let Err(error) = env.write_small(&path, (shard.index() * SLOT_LEN) as u64, record).await {
            debug!("cannot write {}: {error}", path.display());
        }
    }
}

impl<E: Env> Store<E> {
    pub(super) async fn note_latest(&self) {
        let latest = Latest {
            checkpoints: self.checkpointer.written(),
            sequence: self.committer.head.get().sequence,
            has_register: self.has_register(),
            ..Latest::new(self.run, self.level.get())
        };
        self.stalls.watch(latest.write(&self.env, &self.root, self.shard)).await;
    }

    pub(super) async fn note_latest_forever(self: Rc<Self>) {
        let journal = &self.committer;
        let mut noted = journal.head.get();
        loop {
            journal.room.until(|| journal.head.get() != noted).await;
            self.env.sleep(self.tuning.vouch_delay * DELAY_FACTOR).await;
            if self.has_stopped() {
                return;
            }
            noted = journal.head.get();
            self.note_latest().await;
        }
    }
}
