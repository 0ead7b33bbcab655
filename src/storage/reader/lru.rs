//! A map that forgets its least recently used entries once their weights pass a capacity.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;

struct Entry<V> {
    value: V,
    weight: usize,
    used: u64,
}

pub struct Lru<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    by_use: BTreeMap<u64, K>,
    clock: u64,
    weight: usize,
    capacity: usize,
}

impl<K: Copy + Eq + Hash, V: Clone> Lru<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), by_use: BTreeMap::new(), clock: 0, weight: 0, capacity }
    }

    pub fn get(&mut self, key: K) -> Option<V> {
        let entry = self.entries.get_mut(&key)?;
        self.clock += 1;
        self.by_use.remove(&entry.used);
        self.by_use.insert(self.clock, key);
        entry.used = self.clock;
        Some(entry.value.clone())
    }

    /// The new entry stays even if it alone is over the capacity, since its user is about to need it.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(key);
        while self.weight + weight > self.capacity
            && let Some((_, &oldest)) = self.by_use.first_key_value()
        {
            self.remove(oldest);
        }
        self.clock += 1;
        self.weight += weight;
        self.by_use.insert(self.clock, key);
        self.entries.insert(key, Entry { value, weight, used: self.clock });
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let entry = self.entries.remove(&key)?;
        self.by_use.remove(&entry.used);
        self.weight -= entry.weight;
        Some(entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_goes_first() {
        let mut lru = Lru::new(10);
        lru.insert('a', 1, 4);
        lru.insert('b', 2, 4);
        lru.get('a');
        lru.insert('c', 3, 4);
        assert_eq!(['a', 'b', 'c'].map(|key| lru.get(key)), [Some(1), None, Some(3)]);
        lru.insert('d', 4, 11);
        assert_eq!(['a', 'c', 'd'].map(|key| lru.get(key)), [None, None, Some(4)]);
    }
}
