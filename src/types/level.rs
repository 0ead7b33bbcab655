//! The cluster's feature level, and the formats that each level writes. docs/internals/extending.md adds one.

use std::fmt;

use super::codec::stored_variants;

/// A cluster that has recorded none is at the first. Those below `OLDEST` are only found in stored data: nothing is
/// written or spoken at them, and a controller raises them before it decides anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    One = 1,
    Two = 2,
    Three = 3,
    Four = 4,
}
stored_variants!(Level { 1 => One, 2 => Two, 3 => Three, 4 => Four });

/// The versions that a level writes. All older ones are read. That of `meta.properties` is the level's own number.
pub struct Formats {
    /// Of the protocol between nodes. Each level has its own, so the version of a link tells what both ends support.
    pub protocol: i16,
    /// Of the metadata log.
    pub snapshot: u16,
    pub checkpoint: u16,
}

impl Level {
    /// Its name among Kafka's features.
    pub const FEATURE: &str = "bobbin.version";
    pub const SUPPORTED: [Self; 2] = [Self::Three, Self::Four];
    pub const OLDEST: Self = Self::SUPPORTED[0];
    pub const LATEST: Self = Self::SUPPORTED[Self::SUPPORTED.len() - 1];

    pub const fn formats(self) -> Formats {
        match self {
            Self::One | Self::Two | Self::Three => Formats { protocol: 2, snapshot: 4, checkpoint: 3 },
            Self::Four => Formats { protocol: 3, snapshot: 5, checkpoint: 4 },
        }
    }

    pub const fn number(self) -> i16 {
        self as i16
    }

    pub fn numbered(number: i16) -> Option<Self> {
        [Self::One, Self::Two].into_iter().chain(Self::SUPPORTED).find(|level| level.number() == number)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", Self::FEATURE, self.number())
    }
}

/// Why a node may not join its cluster. `finalized` may be a level that this build does not know.
pub fn unsupported(finalized: impl fmt::Display, supported: Level) -> String {
    let way_out = if supported < Level::LATEST { "raise bobbin.version.max" } else { "run a newer release" };
    format!("{finalized} is finalized, but this node supports only up to {supported}: {way_out}")
}
