//! What one file or directory holds, and how much of that a power cut would keep.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;

const SECTOR: usize = 512;

/// Decides what one power cut keeps.
pub struct Luck {
    rng: Rng,
    keep_percent: u8,
}

impl Luck {
    pub fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { keep_percent: [0, 50, 50, 50, 80][rng.usize(..5)], rng }
    }

    pub fn none() -> Self {
        Self { rng: Rng::with_seed(0), keep_percent: 0 }
    }

    fn keeps(&mut self) -> bool {
        self.rng.u8(..100) < self.keep_percent
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Unsynced,
    /// Unsynced only because a test has removed the sync.
    Exposed,
    Synced,
}

pub trait Change: Clone {
    type State: Clone + Default;

    fn apply(&self, state: &mut Self::State);

    fn apply_by_luck(&self, state: &mut Self::State, luck: &mut Luck) {
        if luck.keeps() {
            self.apply(state);
        }
    }
}

#[derive(Clone)]
pub struct Contents<C: Change> {
    pub visible: C::State,
    durable: C::State,
    /// The changes since `durable`, by number. A synced one stays here while an unsynced one comes before it.
    changes: Vec<(u64, C, Durability)>,
    count: u64,
}

impl<C: Change> Contents<C> {
    pub fn durably(state: C::State) -> Self {
        Self { visible: state.clone(), durable: state, changes: Vec::new(), count: 0 }
    }

    pub fn change(&mut self, change: C) -> u64 {
        change.apply(&mut self.visible);
        self.count += 1;
        self.changes.push((self.count, change, Durability::Unsynced));
        self.count
    }

    /// The number of the latest change.
    pub fn latest(&self) -> u64 {
        self.count
    }

    pub fn settle(&mut self, numbers: std::ops::RangeInclusive<u64>, to: Durability) {
        for (number, _, durability) in &mut self.changes {
            if numbers.contains(number) && *durability != Durability::Synced {
                *durability = to;
            }
        }
        let synced = self.changes.iter().take_while(|(.., durability)| *durability == Durability::Synced).count();
        self.changes.drain(..synced).for_each(|(_, change, _)| change.apply(&mut self.durable));
    }

    pub fn has(&self, wanted: Durability) -> bool {
        self.changes.iter().any(|(.., durability)| *durability == wanted)
    }

    pub fn cut_power(self: &mut Rc<Self>, luck: &mut Luck) {
        if self.changes.is_empty() {
            return;
        }
        let mut state = self.durable.clone();
        for (_, change, durability) in &self.changes {
            match durability {
                Durability::Synced => change.apply(&mut state),
                _ => change.apply_by_luck(&mut state, luck),
            }
        }
        *self = Rc::new(Self::durably(state));
    }
}

#[derive(Clone)]
pub enum FileChange {
    Write(usize, Bytes),
    Grow(usize),
    Truncate(usize),
}

fn grow(file: &mut Vec<u8>, len: usize) {
    // `resize` goes byte by byte in a debug build.
    file.extend_from_slice(&vec![0; len.saturating_sub(file.len())]);
}

impl Change for FileChange {
    type State = Vec<u8>;

    fn apply(&self, file: &mut Vec<u8>) {
        match *self {
            Self::Write(position, ref data) => {
                grow(file, position + data.len());
                file[position..][..data.len()].copy_from_slice(data);
            }
            Self::Grow(len) => grow(file, len),
            Self::Truncate(len) => {
                grow(file, len);
                file.truncate(len);
            }
        }
    }

    fn apply_by_luck(&self, file: &mut Vec<u8>, luck: &mut Luck) {
        let (whole, is_torn) = (luck.keeps(), luck.rng.bool());
        let (&Self::Write(start, ref data), true) = (self, is_torn) else {
            if whole {
                self.apply(file);
            }
            return;
        };
        if luck.keeps() {
            grow(file, start + data.len());
        }
        let end = file.len().min(start + data.len());
        for sector in (start - start % SECTOR..end).step_by(SECTOR) {
            let (from, to) = (sector.max(start), end.min(sector + SECTOR));
            if from < to && luck.keeps() {
                file[from..to].copy_from_slice(&data[from - start..to - start]);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inode {
    File(usize),
    Dir(usize),
}

#[derive(Clone)]
pub enum DirChange {
    Link(Rc<str>, Inode),
    Unlink(Rc<str>, Inode),
    Rename(Rc<str>, Rc<str>, Inode),
}

impl Change for DirChange {
    type State = BTreeMap<Rc<str>, Inode>;

    fn apply(&self, dir: &mut Self::State) {
        if let Self::Unlink(name, inode) | Self::Rename(name, _, inode) = self
            && dir.get(name) == Some(inode)
        {
            dir.remove(name);
        }
        match self {
            // If the change that freed the name was lost, this one is lost with it.
            Self::Link(name, inode) => _ = dir.entry(name.clone()).or_insert(*inode),
            Self::Rename(_, name, inode) => _ = dir.insert(name.clone(), *inode),
            Self::Unlink(..) => {}
        }
    }
}
