//! The last offset of each key, in bounded memory. Keys are known by a keyed 128-bit hash, so that no client can
//! make two of them collide and so erase another's record.

use allocator_api2::alloc::System;
use allocator_api2::vec;
use siphasher::sip128::SipHasher13;

use crate::types::Offset;

/// Many tables that each grow alone keep a rehash short, and let one reuse the memory that another has outgrown.
const LARGEST_TABLE: usize = 8192;
const FIRST_TABLE: usize = 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: [u32; 4],
    /// One more than the offset's distance from the map's base. Zero marks a free slot.
    place: u32,
}

struct Table {
    /// Not from our usual allocator. There it would take the pages that buffers have freed, and the next burst of
    /// produces would stall on the first touch of fresh ones.
    slots: vec::Vec<Slot, System>,
    used: usize,
}

impl Table {
    fn new() -> Self {
        Self { slots: vec::Vec::new_in(System), used: 0 }
    }

    /// The slot that has `hash`, or the free one where it belongs.
    fn find(&self, hash: [u32; 4]) -> Option<usize> {
        let home = scale(hash[1], self.slots.len());
        (home..self.slots.len()).chain(0..home).find(|&at| self.slots[at].place == 0 || self.slots[at].hash == hash)
    }

    fn grow(&mut self, len: usize) {
        for slot in std::mem::replace(&mut self.slots, vec::from_elem_in(Slot::default(), len, System)) {
            if slot.place != 0 {
                let at = self.find(slot.hash).expect("a larger table has room");
                self.slots[at] = slot;
            }
        }
    }
}

fn scale(bits: u32, len: usize) -> usize {
    ((u64::from(bits) * len as u64) >> 32) as usize
}

pub struct KeyMap {
    hasher: SipHasher13,
    tables: Vec<Table>,
    largest_table: usize,
    base: Offset,
}

impl KeyMap {
    pub fn new(max_bytes: usize, secret: [u64; 2]) -> Self {
        let slots = (max_bytes / size_of::<Slot>()).clamp(4, 1 << 30);
        let tables: Vec<_> = (0..slots.div_ceil(LARGEST_TABLE)).map(|_| Table::new()).collect();
        let hasher = SipHasher13::new_with_keys(secret[0], secret[1]);
        Self { hasher, largest_table: slots / tables.len(), tables, base: Offset(0) }
    }

    /// Empties one table after another, keeping its memory, for offsets from `base` on. The caller may rest between.
    pub fn clear(&mut self, base: Offset) -> impl Iterator<Item = ()> {
        self.base = base;
        self.tables.iter_mut().filter(|table| table.used > 0).map(|table| {
            table.slots.fill(Slot::default());
            table.used = 0;
        })
    }

    fn locate(&self, key: &[u8]) -> (usize, [u32; 4]) {
        let hash = self.hasher.hash(key).as_u128();
        let hash = [0, 32, 64, 96].map(|shift| (hash >> shift) as u32);
        (scale(hash[0], self.tables.len()), hash)
    }

    /// Says whether there was room. An empty map has room for any key at its base.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(place) = u32::try_from((offset - self.base).saturating_add(1)) else { return false };
        let (table, hash) = self.locate(key);
        let table = &mut self.tables[table];
        if let Some(at) = table.find(hash).filter(|&at| table.slots[at].place != 0) {
            table.slots[at].place = place;
            return true;
        }
        if table.used >= table.slots.len() * 3 / 4 {
            if table.slots.len() == self.largest_table {
                return false;
            }
            table.grow((2 * table.slots.len()).max(FIRST_TABLE).min(self.largest_table));
        }
        let at = table.find(hash).expect("a table is never full");
        (table.slots[at], table.used) = (Slot { hash, place }, table.used + 1);
        true
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        let (table, hash) = self.locate(key);
        let table = &self.tables[table];
        table.slots[table.find(hash)?].place.checked_sub(1).map(|distance| self.base + distance.into())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_and_stays_within_its_bytes() {
        for max_bytes in [100, 3000, 400_000] {
            let (mut map, mut rng) = (KeyMap::new(max_bytes, [1, 2]), fastrand::Rng::with_seed(3));
            for base in [0, 1 << 40] {
                map.clear(Offset(base)).count();
                let mut model = BTreeMap::new();
                for offset in (base..).map(Offset) {
                    let key = rng.usize(..max_bytes / 10).to_be_bytes();
                    if !map.insert(&key, offset) {
                        break;
                    }
                    model.insert(key, offset);
                }
                assert!(model.len() >= max_bytes / 34, "only {} keys in {max_bytes} bytes", model.len());
                assert!(map.tables.iter().map(|table| size_of_val(&table.slots[..])).sum::<usize>() <= max_bytes);
                assert!(
                    (0..max_bytes / 10).map(usize::to_be_bytes).all(|key| map.get(&key) == model.get(&key).copied())
                );
            }
        }
    }

    #[test]
    fn an_offset_too_far_from_the_base_finds_no_room() {
        assert!(!KeyMap::new(1000, [1, 2]).insert(b"key", Offset(1 << 32)));
    }
}
