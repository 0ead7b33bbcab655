//! Writes a compacted segment under a name that nothing reads.

use std::io;
use std::path::PathBuf;

use bytes::Bytes;

use crate::env::{Buffer, Env, File};
use crate::protocol::batch::Header;
use crate::protocol::marker::Marker;
use crate::storage::aborted::Aborts;
use crate::storage::context::Context;
use crate::storage::reader::digests::Digests;
use crate::storage::segment::{Segment, SegmentId};
use crate::storage::space::{Purpose, Room};
use crate::storage::state::Swap;
use crate::storage::transactions::Open;
use crate::storage::{At, Log, StorageError, layout, patiently};
use crate::types::Offset;

/// An empty segment to take the place of those from `first` to `last`, given the transactions open at its base.
pub fn segment_for(env: &impl Env, (first, last): (&Segment, &Segment), index_interval: u32, open: &Open) -> Segment {
    let mut segment = Segment::new(first.base, index_interval, first.created_ms);
    (segment.generation, segment.appended_ms) = (env.random() | 1, last.appended_ms);
    segment.aborts = Aborts::new(open.to_list());
    segment
}

pub fn path(log: &Log, segment: SegmentId) -> PathBuf {
    log.dir.join(layout::draft_file_name(segment))
}

pub struct Drafted {
    pub swap: Swap,
    /// The contents of the file by which its offsets are checked.
    pub digests: Option<Bytes>,
}

pub struct Draft<'a, E: Env> {
    cx: &'a Context<E>,
    path: PathBuf,
    file: E::File,
    pub segment: Segment,
    digests: Digests,
    buffer: Option<E::Buffer>,
    filled: usize,
    position: u64,
}

impl<'a, E: Env> Draft<'a, E> {
    pub async fn create(cx: &'a Context<E>, log: &Log, segment: Segment) -> Result<Self, StorageError> {
        let path = path(log, segment.id());
        let file = patiently(&cx.env, async || cx.env.create_draft(&path).await).await.at(&path)?;
        Ok(Self { cx, path, file, segment, digests: Digests::default(), buffer: None, filled: 0, position: 0 })
    }

    /// `open` has the transactions that the batches before this one have left open.
    pub async fn push(&mut self, header: &Header, mut batch: &[u8], open: &mut Open) -> Result<(), StorageError> {
        // Batches can grow, by horizons or by another level of compression, and index entries have 32 bits.
        if self.segment.size > u32::MAX.into() {
            return Err(io::ErrorKind::FileTooLarge.into()).at(&self.path);
        }
        self.digests.note(&self.segment, header);
        self.segment.push(header);
        if let Some(ended) = open.replay(header) {
            self.segment.aborts.note_end(header, Marker::read(batch), ended, open);
        }
        let capacity = self.cx.tuning.clean_io_bytes;
        while !batch.is_empty() {
            let (part, rest) = batch.split_at(batch.len().min(capacity - self.filled));
            self.buffer.get_or_insert_with(|| self.cx.env.buffer(capacity)).put(part);
            (self.filled, batch) = (self.filled + part.len(), rest);
            if let Some(full) = self.buffer.take_if(|_| self.filled == capacity) {
                self.write(full).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, buffer: E::Buffer) -> Result<(), StorageError> {
        let room = self.cx.space.take_room(Room::bytes(self.filled as u64), Purpose::Freeing);
        let _room = room.ok_or_else(|| io::ErrorKind::StorageFull.into()).at(&self.path)?;
        self.file.write(self.position, &self.cx.env.freeze(buffer)).await.at(&self.path)?;
        self.position += std::mem::take(&mut self.filled) as u64;
        Ok(())
    }

    /// Makes the contents durable, though not yet the name. It is to replace the segments from its base to `end`.
    pub async fn finish(mut self, end: Offset) -> Result<Drafted, StorageError> {
        if let Some(partial) = self.buffer.take() {
            self.write(partial).await?;
            self.file.truncate(self.segment.size).await.at(&self.path)?;
        }
        self.file.sync().await.at(&self.path)?;
        self.segment.index_max_timestamp();
        Ok(Drafted { digests: self.digests.file_for(&self.segment), swap: Swap { segment: self.segment, end } })
    }
}
