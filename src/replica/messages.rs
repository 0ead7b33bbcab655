//! What a follower's shard and a leader's shard say to each other over their link.
//!
//! A follower subscribes to a partition once. The leader then sends batches as they come, and the follower reports what
//! it has synced, so neither waits for the other and an idle partition sends nothing. A frame from the follower is a
//! list of reports. One from the leader is a list of notices, and then the batches that they announce.

use bytes::{Buf, Bytes};

use super::truncation::TruncationCheck;
use crate::storage::Records;
use crate::types::codec::{Codec, Malformed, stored_fields, stored_variants};
use crate::types::{LeaderEpoch, LogEnd, Offset, PartitionId, ShardId};

/// A leader's frame takes no further partition once it is this large.
pub const FRAME_BYTES: usize = 1 << 20;

/// Tells a partition's subscription from its earlier ones, whose messages may still be on their way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serial(pub u32);
stored_fields!(Serial { 0 });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<Body> {
    pub id: PartitionId,
    pub serial: Serial,
    pub body: Body,
}

impl<Body: Codec> Codec for Message<Body> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.id, self.serial).put(out);
        self.body.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self { id: Codec::get(input)?, serial: Codec::get(input)?, body: Codec::get(input)? })
    }
}

/// What a follower has on stable storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub start: Offset,
    pub synced: Offset,
}
stored_fields!(Stored { start, synced });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub leader_epoch: LeaderEpoch,
    pub received: LogEnd,
    pub stored: Stored,
    /// Under the follower's throttle: batches come about this many bytes at a time, and each time are offered first.
    pub portion: Option<u32>,
}
stored_fields!(Subscription { leader_epoch, received, stored } later { portion });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Subscribe {
        subscription: Subscription,
    },
    /// From one whose disk takes no batches for now. It is sent only watermarks. Only level 4 lets it.
    SubscribeToWatermarks {
        subscription: Subscription,
    },
    Progress {
        stored: Stored,
    },
    /// As `Progress`, from one that has more in memory.
    Holds {
        stored: Stored,
        held: Offset,
    },
    Forget {},
    Accept {},
    /// To a notice that would have it cut records. Only level 4 lets it.
    CheckTruncation {
        check: TruncationCheck,
    },
}
stored_variants!(Report {
    2 => Progress { stored },
    3 => Forget {},
    4 => Accept {},
    5 => Subscribe { subscription },
    6 => Holds { stored, held },
    7 => SubscribeToWatermarks { subscription },
    20 => CheckTruncation { check },
} else Legacy);

/// The offsets that a follower takes from its leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watermarks {
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// Every replica has synced this far.
    pub replicated: Offset,
}
stored_fields!(Watermarks { log_start, high_watermark, replicated });

/// All but the first two end the subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Batches {
        len: u32,
        marks: Watermarks,
    },
    Offer {
        len: u32,
    },
    Diverged {
        end: LogEnd,
    },
    /// The leader cannot continue the follower's log, which must begin anew.
    StartOver {
        at: Offset,
    },
    Elsewhere {
        shard: ShardId,
    },
    /// The follower must cut as it was told, now that the leader has checked.
    ConfirmTruncation {},
}
stored_variants!(Notice {
    1 => Batches { len, marks },
    2 => Diverged { end },
    3 => StartOver { at },
    4 => Elsewhere { shard },
    5 => Offer { len },
    20 => ConfirmTruncation {},
});

/// A leader's frame in the making.
#[derive(Default)]
pub struct Frame {
    notices: Vec<Message<Notice>>,
    batches: Records,
}

impl Frame {
    pub fn push(&mut self, notice: Message<Notice>, batches: Records) {
        self.notices.push(notice);
        self.batches.append(batches);
    }

    pub fn is_empty(&self) -> bool {
        self.notices.is_empty()
    }

    /// Roughly its size on the wire.
    pub fn weight(&self) -> usize {
        self.notices.len() * size_of::<Message<Notice>>() + self.batches.len()
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        std::iter::once(self.notices.to_bytes().into()).chain(self.batches.into_pieces()).collect()
    }

    /// Each notice with its batches, which are slices of the frame.
    pub fn open(mut frame: Bytes) -> Result<Vec<(Message<Notice>, Bytes)>, Malformed> {
        let mut rest = &frame[..];
        let notices = Vec::<Message<Notice>>::get(&mut rest)?;
        frame.advance(frame.len() - rest.len());
        let with_batches = |notice: Message<Notice>| match notice.body {
            Notice::Batches { len, .. } if len as usize > frame.len() => Err(Malformed),
            Notice::Batches { len, .. } => Ok((notice, frame.split_to(len as usize))),
            _ => Ok((notice, Bytes::new())),
        };
        notices.into_iter().map(with_batches).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Id;

    #[test]
    fn a_frame_opens_whole_or_not_at_all() {
        let message = |body| Message { id: PartitionId { topic: Id::default(), index: 3 }, serial: Serial(9), body };
        let sent = [
            (message(Notice::Batches { len: 2, marks: Watermarks::default() }), Bytes::from("ab")),
            (message(Notice::Elsewhere { shard: ShardId(1) }), Bytes::new()),
            (message(Notice::Batches { len: 1, marks: Watermarks::default() }), Bytes::from("c")),
        ];
        let mut made = Frame::default();
        for (notice, bytes) in sent.clone() {
            let mut batches = Records::default();
            batches.push(bytes);
            made.push(notice, batches);
        }
        let frame = Bytes::from(made.into_pieces().concat());
        assert_eq!(Frame::open(frame.clone()), Ok(sent.to_vec()));
        assert!((0..frame.len()).all(|len| Frame::open(frame.slice(..len)).is_err()));
    }
}
