//! Sets of CPUs, written as the kernel and `shard.cpus` write them: `0-3,8`.

use std::collections::BTreeSet;

use crate::config::as_ranges;

pub type Cpus = BTreeSet<usize>;

/// Above what any kernel is built for.
const MAX_CPU: usize = 1 << 16;

pub fn parse(list: &str) -> Option<Cpus> {
    let mut cpus = Cpus::new();
    for item in list.split(',').filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        cpus.extend(first.parse().ok()?..=last.parse().ok().filter(|&last: &usize| last < MAX_CPU)?);
    }
    Some(cpus)
}

pub fn show(cpus: &Cpus) -> String {
    as_ranges(&Vec::from_iter(cpus.iter().copied()))
}
