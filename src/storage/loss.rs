//! Why a log is known not to be whole, and what is known of its end.

use std::fmt;

use crate::types::codec::{Codec, Malformed};
use crate::types::{LeaderEpoch, Offset};

const KNOWN_END: &str = "; the log's end is known";
const CONFIRMED: &str = "; the journal vouched for offset ";

/// Stored as its text, since a checkpoint of level 3 has no other place for `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub why: String,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The log may have taken any number of records more than its state has.
    Unknown,
    /// The log's state has all that it ever took, so that only bytes of segments are missing.
    Known,
    /// Recovery stopped at damage, and would have found the end otherwise.
    Confirmed(Confirmed),
}

/// The last entry that an intact journal had for a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Confirmed {
    pub next_offset: Offset,
    /// With its first offset.
    pub epoch: (LeaderEpoch, Offset),
}

impl Loss {
    pub fn with_unknown_end(why: String) -> Self {
        Self { why, end: End::Unknown }
    }

    pub fn has_known_end(&self) -> bool {
        self.end == End::Known
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let why = &self.why;
        match self.end {
            End::Unknown => f.write_str(why),
            End::Known => write!(f, "{why}{KNOWN_END}"),
            End::Confirmed(Confirmed { next_offset, epoch: (epoch, first) }) => {
                write!(f, "{why}{CONFIRMED}{next_offset} in epoch {} from {first}", epoch.0)
            }
        }
    }
}

impl Codec for Loss {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let text = String::get(input)?;
        let known = text.strip_suffix(KNOWN_END).map(|why| (why, End::Known));
        let (why, end) = known.or_else(|| split_confirmed(&text)).unwrap_or((&text, End::Unknown));
        Ok(Self { why: why.to_owned(), end })
    }
}

fn split_confirmed(text: &str) -> Option<(&str, End)> {
    let (why, rest) = text.rsplit_once(CONFIRMED)?;
    let (next_offset, rest) = rest.split_once(" in epoch ")?;
    let (epoch, first) = rest.split_once(" from ")?;
    let epoch = (LeaderEpoch(epoch.parse().ok()?), Offset(first.parse().ok()?));
    Some((why, End::Confirmed(Confirmed { next_offset: Offset(next_offset.parse().ok()?), epoch })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_end_keeps_its_stored_text() {
        let confirmed = Confirmed { next_offset: Offset(70), epoch: (LeaderEpoch(3), Offset(12)) };
        for (end, text) in [
            (End::Unknown, "it is missing"),
            (End::Known, "it is missing; the log's end is known"),
            (End::Confirmed(confirmed), "it is missing; the journal vouched for offset 70 in epoch 3 from 12"),
        ] {
            let (loss, stored) = (Loss { why: "it is missing".to_owned(), end }, text.to_owned().to_bytes());
            assert_eq!(loss.to_bytes(), stored);
            assert_eq!(Loss::from_bytes(&stored).ok(), Some(loss));
        }
    }
}
