//! What the reason of a lost log says about its end. That is part of the text because a checkpoint of level 3 has no
//! other place for it. A reason that says nothing is of a log that may have taken any number of records more.

use crate::types::{LeaderEpoch, Offset};

/// The log's state has all that it ever took, so that only bytes of segments are missing.
const KNOWN_END: &str = "; the log's end is known";
/// Recovery stopped at damage, and would have found the end otherwise.
const VOUCHED: &str = "; the journal vouched for offset ";

/// The last entry that an intact journal had for a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vouched {
    pub next_offset: Offset,
    /// With its first offset.
    pub epoch: (LeaderEpoch, Offset),
}

fn plain(why: &str) -> &str {
    why.split(VOUCHED).next().unwrap_or(why).trim_end_matches(KNOWN_END)
}

pub fn with_known_end(why: &str) -> String {
    format!("{}{KNOWN_END}", plain(why))
}

pub fn has_known_end(why: &str) -> bool {
    why.ends_with(KNOWN_END)
}

pub fn with_vouched(why: &str, Vouched { next_offset, epoch: (epoch, first) }: Vouched) -> String {
    format!("{}{VOUCHED}{next_offset} in epoch {} from {first}", plain(why), epoch.0)
}

pub fn vouched_in(why: &str) -> Option<Vouched> {
    let (next_offset, rest) = why.rsplit_once(VOUCHED)?.1.split_once(" in epoch ")?;
    let (epoch, first) = rest.split_once(" from ")?;
    let epoch = (LeaderEpoch(epoch.parse().ok()?), Offset(first.parse().ok()?));
    Some(Vouched { next_offset: Offset(next_offset.parse().ok()?), epoch })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_says_one_thing_at_a_time() {
        let vouched = Vouched { next_offset: Offset(70), epoch: (LeaderEpoch(3), Offset(12)) };
        let why = with_vouched(&with_known_end("it is missing"), vouched);
        assert_eq!((vouched_in(&why), has_known_end(&why)), (Some(vouched), false));
        assert_eq!(with_known_end(&why), with_known_end("it is missing"));
        assert_eq!((vouched_in("it is missing"), has_known_end("it is missing")), (None, false));
    }
}
