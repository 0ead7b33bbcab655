//! The checks. Each only reads the host, and names the writes that would settle what it finds.

mod interrupts;
mod kernel;
mod processors;
mod storage;

use super::finding::Item;
use super::site::Site;

pub fn all(site: &Site) -> Vec<Item> {
    [processors::check, interrupts::check, storage::check, kernel::check].iter().flat_map(|check| check(site)).collect()
}
