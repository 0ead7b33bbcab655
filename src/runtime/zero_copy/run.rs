//! Chooses what one call lends.

use std::ops::Range;

use bytes::Bytes;

use super::{MIN_LEN, Path};
use crate::env::{Part, Unsent};
use crate::runtime::pages;

/// Each piece takes a fragment of a packet, of which there are 17.
const MIN_NOTIFIED_PIECE: usize = 8 << 10;
const MAX_PARTS: usize = 128;

/// The start of an output. Only the parts that are to be lent have an owner.
pub struct Run<'a>(Vec<Part<'a>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub len: usize,
    pub lent_len: usize,
    /// A short piece keeps its whole buffer or huge page alive, so memory is counted in the huge pages that it touches.
    pub pages: usize,
}

fn owner_if_lendable<'a>(part: &Part<'a>, path: Path) -> Option<&'a Bytes> {
    let is_lendable = |piece: &&Bytes| match path {
        Path::Notified => piece.len() >= MIN_NOTIFIED_PIECE,
        _ => piece.len() >= MIN_LEN && pages::contains(piece),
    };
    part.owner.filter(is_lendable)
}

pub fn has_lendable(output: &impl Unsent, path: Path) -> bool {
    output.parts().take(MAX_PARTS).any(|part| owner_if_lendable(&part, path).is_some())
}

impl<'a> Run<'a> {
    /// About `room` bytes in at most so many pages, unless too little of that can be lent.
    pub fn choose(output: &'a impl Unsent, path: Path, room: usize, spare_pages: usize) -> Option<Self> {
        // A socket that has any room takes a whole packet more.
        let room = if room == 0 { return None } else { room.max(2 * MIN_LEN) };
        let (mut pieces, mut tally) = (Vec::new(), Tally::default());
        for part in output.parts().take(MAX_PARTS) {
            let (owner, left) = (owner_if_lendable(&part, path), room - tally.size.len);
            // Not where that would leave a rest too short to lend.
            let is_cut = part.bytes.len() > left;
            if left == 0 || is_cut && part.bytes.len() < left + MIN_LEN && tally.size.lent_len >= MIN_LEN {
                break;
            }
            let piece = Part { bytes: &part.bytes[..part.bytes.len().min(left)], owner };
            let grown = tally.with(piece.bytes, owner.is_some());
            if grown.size.pages > spare_pages {
                break;
            }
            tally = grown;
            pieces.push(piece);
        }
        (tally.size.lent_len >= MIN_LEN.max(tally.size.len / 2)).then_some(Self(pieces))
    }

    pub fn pieces(&self) -> &[Part<'a>] {
        &self.0
    }

    /// Its first `len` bytes.
    pub fn start(&self, mut len: usize) -> impl Iterator<Item = Part<'a>> {
        self.0.iter().map_while(move |piece| {
            let bytes = &piece.bytes[..piece.bytes.len().min(len)];
            len -= bytes.len();
            (!bytes.is_empty()).then_some(Part { bytes, owner: piece.owner })
        })
    }

    pub fn measure(&self, len: usize) -> Size {
        self.start(len).fold(Tally::default(), |tally, piece| tally.with(piece.bytes, piece.owner.is_some())).size
    }
}

#[derive(Default)]
struct Tally {
    size: Size,
    last_pages: Range<usize>,
}

impl Tally {
    fn with(&self, bytes: &[u8], is_lent: bool) -> Self {
        let Size { len, lent_len, pages } = self.size;
        let len = len + bytes.len();
        if !is_lent {
            return Self { size: Size { len, lent_len, pages }, last_pages: self.last_pages.clone() };
        }
        let under = pages::pages_under(bytes.as_ptr().addr(), bytes.len());
        let pages = pages + under.clone().filter(|page| !self.last_pages.contains(page)).count();
        Self { size: Size { len, lent_len: lent_len + bytes.len(), pages }, last_pages: under }
    }
}
