//! The bodies of the fuzz targets, shared by cargo-fuzz and by a short test. See docs/internals/fuzzing.md.

mod batches;
mod codecs;
mod cutting;
mod frames;
mod indexes;
mod journal;
mod properties;
mod records;
mod requests;
mod sasl;
mod snapshots;
#[cfg(test)]
mod tests;

pub const BATCHES: Target = Target(batches::CASES);
pub const FRAMES: Target = Target(frames::CASES);
pub const INDEXES: Target = Target(indexes::CASES);
pub const JOURNAL: Target = Target(journal::CASES);
pub const PROPERTIES: Target = Target(properties::CASES);
pub const RECORDS: Target = Target(records::CASES);
pub const REQUESTS: Target = Target(requests::CASES);
pub const SASL: Target = Target(sasl::CASES);
pub const SNAPSHOTS: Target = Target(snapshots::CASES);

/// The wall clock of every target.
const NOW_MS: i64 = 1_700_000_000_000;

/// One parser.
struct Case {
    /// Panics on a fault, and gives `None` if the parser refused the input.
    check: fn(&[u8]) -> Option<()>,
    /// Inputs that it accepts.
    seeds: fn() -> Vec<Vec<u8>>,
}

/// An input's first byte picks the case.
pub struct Target(&'static [Case]);

impl Target {
    /// Whether the input was accepted.
    pub fn run(&self, input: &[u8]) -> bool {
        input.split_first().and_then(|(&case, rest)| (self.0[usize::from(case) % self.0.len()].check)(rest)).is_some()
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        self.0.iter().zip(0..).flat_map(|(case, number)| behind(&[number], (case.seeds)())).collect()
    }
}

fn behind(prefix: &[u8], seeds: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Vec<u8>> {
    seeds.into_iter().map(|seed| [prefix, seed.as_ref()].concat()).collect()
}

/// Cuts an input into pieces, each behind a 16-bit length. The last takes what is left.
fn pieces(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, rest) = input.split_first_chunk()?;
        let piece;
        (piece, input) = rest.split_at(rest.len().min(u16::from_be_bytes(len).into()));
        Some(piece)
    })
}

fn from_pieces(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let framed = |piece: &[u8]| [&(piece.len() as u16).to_be_bytes(), piece].concat();
    pieces.into_iter().flat_map(|piece| framed(piece.as_ref())).collect()
}
