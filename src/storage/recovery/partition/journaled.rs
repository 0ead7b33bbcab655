//! Puts the batches that only the journal holds in their segments.

use std::io;

use bytes::Bytes;

use super::{IO_BYTES, Recovery};
use crate::env::{BLOCK, Buffer, Clock, Disk, File, align_down, align_up};
use crate::storage::journal::Entry;
use crate::storage::segment::Place;
use crate::storage::{At, StorageError};

impl<E: Disk + Clock> Recovery<'_, E> {
    pub(super) async fn write_journaled(&mut self, entries: &[(Entry, Bytes)]) -> Result<(), StorageError> {
        let point = self.state.end().filter(|_| self.state.lost.is_none());
        // Positions mean nothing in a segment that compaction has written.
        let rewritten = self.state.segments.iter().chain(self.state.swaps.iter().map(|swap| &swap.segment));
        let rewritten_to = rewritten.filter(|segment| segment.is_compacted()).map(|segment| segment.next_offset).max();
        let is_new = |(entry, batches): &&(Entry, Bytes)| {
            !batches.is_empty()
                && Some(entry.place.after(batches.len())) > point
                && Some(entry.next_offset) > rewritten_to
        };
        let mut entries = entries.iter().filter(is_new).peekable();
        while let Some((first, batches)) = entries.next() {
            let mut run = batches.to_vec();
            while let Some((_, batches)) =
                entries.next_if(|(entry, _)| run.len() < IO_BYTES && entry.place == first.place.after(run.len()))
            {
                run.extend_from_slice(batches);
            }
            self.overwrite(first.place, &run).await.at(&self.path(first.place.segment))?;
        }
        Ok(())
    }

    /// Keeps the bytes on both sides, since those after `data` may have been written directly and acknowledged.
    pub(super) async fn overwrite(&mut self, place: Place, data: &[u8]) -> io::Result<()> {
        if !self.lengths.is_empty() && !self.lengths.contains_key(&place.segment) {
            // A segment's name must be durable before a later one exists, even if a killed process made it.
            self.env.sync_dir(&self.dir).await?;
        }
        let file = self.env.create(&self.path(place.segment)).await?;
        let start = align_down(place.position);
        let end = align_up(place.position + data.len() as u64);
        let mut buffer = self.env.buffer((end - start) as usize);
        let old = file.read(start, (end - start) as usize).await?;
        buffer.put(&old);
        buffer.put_zeros((end - start) as usize - old.len());
        buffer.as_mut()[(place.position % BLOCK) as usize..][..data.len()].copy_from_slice(data);
        file.write_synced(start, &self.env.freeze(buffer)).await?;
        let len = self.lengths.entry(place.segment).or_default();
        *len = end.max(*len);
        Ok(())
    }
}
