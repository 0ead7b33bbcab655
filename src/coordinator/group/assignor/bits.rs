//! Sets of dense indexes, so that a thousand subscribers are sixteen words.

use std::iter::successors;

#[derive(Clone)]
pub struct Bits(Vec<u64>);

impl Bits {
    /// An empty set with room for the indexes below `limit`.
    pub fn new(limit: usize) -> Self {
        Self(vec![0; limit.div_ceil(64)])
    }

    pub fn of(limit: usize, indexes: impl IntoIterator<Item = usize>) -> Self {
        let mut bits = Self::new(limit);
        indexes.into_iter().for_each(|index| bits.set(index, true));
        bits
    }

    pub fn set(&mut self, index: usize, present: bool) {
        let word = &mut self.0[index / 64];
        *word = *word & !(1 << (index % 64)) | u64::from(present) << (index % 64);
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }

    /// Adds the indexes that are in both `a` and `b`.
    pub fn add_common(&mut self, a: &Self, b: &Self) {
        self.0.iter_mut().zip(&a.0).zip(&b.0).for_each(|((word, a), b)| *word |= a & b);
    }

    pub fn first_common(&self, other: &Self) -> Option<usize> {
        let (at, word) = self.0.iter().zip(&other.0).map(|(a, b)| a & b).enumerate().find(|&(_, word)| word != 0)?;
        Some(at * 64 + word.trailing_zeros() as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let nonzero = |word: u64| (word != 0).then_some(word);
        self.0.iter().enumerate().flat_map(move |(at, &word)| {
            successors(nonzero(word), move |word| nonzero(word & (word - 1)))
                .map(move |word| at * 64 + word.trailing_zeros() as usize)
        })
    }
}
