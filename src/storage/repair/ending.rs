//! Finds the end of a log whose recovery stopped at damage after the last checkpoint. The damaged batch is written over
//! with another replica's, and recovery reads on from there.

use bytes::Bytes;
use tracing::info;

use super::excerpt::EXCERPT_BYTES;
use super::{Peer, Repair};
use crate::env::{BLOCK, Env};
use crate::protocol::batch::{HEADER_LEN, Header};
use crate::storage::cleaner::CleanError;
use crate::storage::layout::LOG;
use crate::storage::loss::{Confirmed, End, Loss};
use crate::storage::scan::Direct;
use crate::storage::segment::Place;
use crate::storage::{At, Log, if_present, patiently, recovery};
use crate::types::Offset;

/// A damaged header that differs from another replica's in no more bytes than this is of the same batch.
const MOST_DAMAGED_BYTES: usize = 4;
const EPOCH_BYTES: std::ops::Range<usize> = 12..16;

impl<E: Env> Repair<E> {
    /// Does nothing for a log whose end is known, or of whose end no journal has spoken.
    pub async fn find_end(&mut self, peers: &mut [impl Peer]) -> Result<(), String> {
        let (cx, log) = (self.cx.clone(), self.log.clone());
        let Some(End::Confirmed(confirmed)) = log.state().lost.as_ref().map(|loss| loss.end) else { return Ok(()) };
        let _using = cx.using(&log).map_err(|_| CleanError::Interrupted.to_string())?;
        let outcome = self.read_on(confirmed, peers).await;
        self.remove_drafts().await;
        outcome.map_err(|error| error.to_string())
    }

    async fn read_on(&mut self, confirmed: Confirmed, peers: &mut [impl Peer]) -> Result<(), CleanError> {
        let (cx, log) = (self.cx.clone(), self.log.clone());
        let lengths = self.settle().await?;
        if let Some((active, end)) = self.spans().pop().filter(|(it, _)| lengths.get(&it.base) < Some(&it.size)) {
            let compacted = self.compacted();
            self.mend(&active, end, compacted, peers).await?;
        }
        let (mut patch, mut max_bytes) = (Bytes::new(), 1);
        loop {
            let (state, config) = (log.state().clone(), log.config().clone());
            let (mut state, is_at_end) =
                recovery::read_on(&cx.env, &log.dir, &config, state, &patch, confirmed).await?;
            self.check()?;
            let (from, has_met_own) =
                (state.next_offset, state.end() != log.state().end().map(|it| it.after(patch.len())));
            if from == log.next_offset() && !patch.is_empty() {
                return Err(CleanError::Failed(format!("another replica's batch does not fit at offset {from}")));
            }
            state.lost = state.lost.map(|loss| if is_at_end { Loss { end: End::Known, ..loss } } else { loss });
            log.replace_state(state);
            cx.mark_dirty(&log);
            if is_at_end {
                info!("{} has been read to its end, at offset {from}", log.dir.display());
                return Ok(());
            }
            let next_file = self.settle().await?.into_keys().find(|&base| base > from);
            let offsets = from..next_file.unwrap_or(Offset(i64::MAX));
            max_bytes = if has_met_own { 1 } else { EXCERPT_BYTES.min(2 * max_bytes) };
            let end = log.state().end();
            let remains = self.header_at(end).await?;
            let witnesses = Vec::from_iter(self.confirmed_by_file(next_file).await?.into_iter().chain([confirmed]));
            patch.clear();
            for peer in peers.iter_mut() {
                if patch.is_empty()
                    && let Some(excerpt) = self.ask(peer, offsets.clone(), max_bytes).await
                {
                    patch = as_written(&log, &witnesses, &remains, excerpt.batches);
                }
            }
            if patch.is_empty() {
                return Err(CleanError::Failed(format!(
                    "no replica that answers has offset {from} as it was written here"
                )));
            }
        }
    }

    /// A later file's first batch shows that the log held all that the leader of its epoch wrote before it. The journal
    /// may not have heard of those yet.
    async fn confirmed_by_file(&self, base: Option<Offset>) -> Result<Option<Confirmed>, CleanError> {
        let bytes = self.header_at(base.map(|segment| Place { segment, position: 0 })).await?;
        let first = Header::parse(&bytes).filter(|header| Some(header.base_offset) == base);
        Ok(first.map(|header| Confirmed { next_offset: header.base_offset, epoch: (header.leader_epoch, Offset(0)) }))
    }

    /// What a file has where a batch's header should be.
    async fn header_at(&self, place: Option<Place>) -> Result<Bytes, CleanError> {
        let Some(place) = place else { return Ok(Bytes::new()) };
        let (env, path) = (&self.cx.env, self.log.file(place.segment, LOG));
        let read = async || Direct(&env.open(&path).await?, 2 * BLOCK as usize).read_from(place.position).await;
        let mut bytes = if_present(patiently(env, read).await).at(&path)?.unwrap_or_default();
        bytes.truncate(HEADER_LEN);
        Ok(bytes)
    }
}

/// The leading batches that are certain to be those that the log took next, so that they fit in their place.
fn as_written(log: &Log, witnesses: &[Confirmed], remains: &[u8], batches: Bytes) -> Bytes {
    let (mut len, mut next) = (0, log.next_offset());
    let room = u64::from(u32::MAX).saturating_sub(log.state().end().unwrap_or_default().position);
    while let Some(header) = Header::parse(&batches[len..])
        && let Some(batch) = batches.get(len..len + header.len).filter(|&batch| header.crc_matches([batch]))
    {
        // One leader writes all of an epoch, but each replica's compaction changes its batches.
        let is_confirmed = witnesses
            .iter()
            .any(|it| header.leader_epoch == it.epoch.0 && (it.epoch.1..it.next_offset).contains(&next));
        let resembles = len == 0
            && remains.len() == HEADER_LEN
            && remains.iter().zip(batch).filter(|(own, other)| own != other).count() <= MOST_DAMAGED_BYTES
            && (is_confirmed || remains[EPOCH_BYTES] == batch[EPOCH_BYTES]);
        let is_certain = resembles || (is_confirmed && !log.is_compacted());
        if header.base_offset != next || !is_certain || (len + header.len) as u64 > room {
            break;
        }
        (len, next) = (len + header.len, header.next_offset());
    }
    batches.slice(..len)
}
