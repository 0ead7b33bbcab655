//! Kafka reads bytes that are not UTF-8 as replacement characters. Our decoders refuse them, so a request that has any
//! is rewritten first. The size of a tagged field is left as it was: the decoder ignores that of a tag that it knows.

use std::ops::Range;

use super::{MAX_STRING_LEN, ShapeError};
use crate::protocol::varint;

/// Of all rewritten strings together. No memory has been set aside for them, and each bad byte may become three.
const MAX_BYTES: usize = 256 << 10;

/// Parts of a frame, each with what replaces it.
#[derive(Default)]
pub struct Mending {
    edits: Vec<(Range<usize>, Vec<u8>)>,
    bytes: usize,
}

impl Mending {
    /// `place` has the string and its length.
    #[cold]
    pub fn text(
        &mut self,
        name: &'static str,
        place: Range<usize>,
        text: &[u8],
        is_compact: bool,
    ) -> Result<(), ShapeError> {
        let (text, mut new) = (String::from_utf8_lossy(text), Vec::new());
        match text.len() {
            len if len > MAX_STRING_LEN => return Err(ShapeError::StringTooLong(name)),
            len if is_compact => varint::put_unsigned(&mut new, len as u64 + 1),
            len => new.extend((len as i16).to_be_bytes()),
        }
        new.extend(text.as_bytes());
        self.bytes += new.len();
        self.edits.push((place, new));
        if self.bytes > MAX_BYTES { Err(ShapeError::NotText(name)) } else { Ok(()) }
    }

    /// The mended `body` of `frame`, if it needs mending.
    pub fn apply(self, frame: &[u8], body: Range<usize>) -> Option<Vec<u8>> {
        self.edits.first()?;
        let (mut mended, mut done) = (Vec::with_capacity(body.len() + self.bytes), body.start);
        for (place, new) in self.edits {
            mended.extend(&frame[done..place.start]);
            mended.extend(new);
            done = place.end;
        }
        mended.extend(&frame[done..body.end]);
        Some(mended)
    }
}
