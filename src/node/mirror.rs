//! The newest metadata that this broker has received, and how much of it the shards have yet to be shown.
//!
//! Receiving never waits for the shards, so heartbeats are answered during a long recovery or a large change.

use crate::metadata::{Image, Record};

/// Past this many, the shards are told to compare images instead.
const MAX_UNSHOWN_RECORDS: usize = 100_000;

#[derive(Default)]
pub struct Mirror {
    image: Image,
    index: Option<u64>,
    /// The records since the last `take_news`, if they are known.
    unshown: Option<Vec<Record>>,
    /// The index that all shards show, from the time that they have been given an image.
    shown: Option<u64>,
}

pub struct News {
    pub image: Image,
    pub index: u64,
    pub records: Option<Vec<Record>>,
}

impl Mirror {
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn index(&self) -> Option<u64> {
        self.index
    }

    /// Before there are shards, none is behind.
    pub fn shown(&self) -> Option<u64> {
        self.shown.or(self.index)
    }

    /// `records` led to the new image, if it was not received whole.
    pub fn advance(&mut self, News { image, index, records }: News) {
        (self.image, self.index) = (image, Some(index));
        self.unshown = self.unshown.take().zip(records).and_then(|(mut unshown, records)| {
            unshown.extend(records);
            (unshown.len() <= MAX_UNSHOWN_RECORDS).then_some(unshown)
        });
    }

    /// Gives the image that the shards start from.
    pub fn seed(&mut self) -> Image {
        (self.shown, self.unshown) = (self.index, Some(Vec::new()));
        self.image.clone()
    }

    pub fn take_news(&mut self) -> Option<News> {
        let index = self.index.filter(|_| self.shown() < self.index)?;
        Some(News { image: self.image.clone(), index, records: self.unshown.replace(Vec::new()) })
    }

    pub fn note_shown(&mut self, index: u64) {
        self.shown = Some(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(index: u64, is_delta: bool) -> News {
        let records = is_delta.then(|| vec![Record::ProducerIdsTaken { next: index as i64 }]);
        News { image: Image::default(), index, records }
    }

    #[test]
    fn deltas_add_up_unless_a_whole_image_came_between_them() {
        let mut mirror = Mirror::default();
        mirror.advance(news(1, false));
        mirror.seed();
        assert!(mirror.take_news().is_none());

        [2, 3].into_iter().for_each(|index| mirror.advance(news(index, true)));
        assert_eq!(mirror.take_news().and_then(|news| news.records).map(|records| records.len()), Some(2));
        mirror.advance(news(8, false));
        mirror.advance(news(9, true));
        assert_eq!(mirror.shown(), Some(1));
        mirror.note_shown(3);
        assert_eq!(mirror.take_news().map(|news| (news.index, news.records)), Some((9, None)));
    }
}
