//! The newest metadata that this broker has received, and how much of it has yet to be published to the shards.
//!
//! Receiving never waits for the shards, so heartbeats are answered during a long recovery or a large change.

use crate::metadata::{Image, Record};

/// Past this many, the shards are told to compare images instead.
const MAX_UNPUBLISHED_RECORDS: usize = 100_000;

#[derive(Default)]
pub struct MetadataCache {
    image: Image,
    index: Option<u64>,
    /// The records since the last `take_update`, if they are known.
    unpublished: Option<Vec<Record>>,
    /// The index that all shards show, from the time that they have been given an image.
    published: Option<u64>,
}

pub struct MetadataUpdate {
    pub image: Image,
    pub index: u64,
    pub records: Option<Vec<Record>>,
}

impl MetadataCache {
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn index(&self) -> Option<u64> {
        self.index
    }

    /// Before there are shards, none is behind.
    pub fn published(&self) -> Option<u64> {
        self.published.or(self.index)
    }

    /// `records` led to the new image, if it was not received whole.
    pub fn advance(&mut self, MetadataUpdate { image, index, records }: MetadataUpdate) {
        (self.image, self.index) = (image, Some(index));
        self.unpublished = self.unpublished.take().zip(records).and_then(|(mut unpublished, records)| {
            unpublished.extend(records);
            (unpublished.len() <= MAX_UNPUBLISHED_RECORDS).then_some(unpublished)
        });
    }

    /// Gives the image that the shards start from.
    pub fn seed(&mut self) -> Image {
        (self.published, self.unpublished) = (self.index, Some(Vec::new()));
        self.image.clone()
    }

    pub fn take_update(&mut self) -> Option<MetadataUpdate> {
        let index = self.index.filter(|_| self.published() < self.index)?;
        Some(MetadataUpdate { image: self.image.clone(), index, records: self.unpublished.replace(Vec::new()) })
    }

    pub fn note_published(&mut self, index: u64) {
        self.published = Some(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(index: u64, is_delta: bool) -> MetadataUpdate {
        let records = is_delta.then(|| vec![Record::ProducerIdsTaken { next: index as i64 }]);
        MetadataUpdate { image: Image::default(), index, records }
    }

    #[test]
    fn deltas_add_up_unless_a_whole_image_came_between_them() {
        let mut metadata = MetadataCache::default();
        metadata.advance(update(1, false));
        metadata.seed();
        assert!(metadata.take_update().is_none());

        [2, 3].into_iter().for_each(|index| metadata.advance(update(index, true)));
        assert_eq!(metadata.take_update().and_then(|update| update.records).map(|records| records.len()), Some(2));
        metadata.advance(update(8, false));
        metadata.advance(update(9, true));
        assert_eq!(metadata.published(), Some(1));
        metadata.note_published(3);
        assert_eq!(metadata.take_update().map(|update| (update.index, update.records)), Some((9, None)));
    }
}
