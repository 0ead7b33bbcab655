//! Hides the types of messages and replies while they share a mailbox. Those of produces and fetches travel inline.
//! Any other is boxed, and so needs no entry here.

use std::any::Any;
use std::rc::Rc;

use super::Shard;
use super::mailbox::{Address, Message, ReplyTo};
use super::produce::{AppendReply, AwaitCommit};
use super::reads::{Fetched, Read};
use super::subscriptions::{Refresh, Updates};
use crate::env::Env;
use crate::replica::Append;
use crate::types::ErrorCode;

/// Takes the `Rc<Shard<E>>` that receives it. Mail does not name `E`, since it is set up before any shard exists.
type BoxedHandler = Box<dyn FnOnce(&dyn Any, Address) + Send>;

pub enum AnyMessage {
    Append(Append),
    AwaitCommit(AwaitCommit),
    Read(Read),
    Refresh(Box<Refresh>),
    Boxed(BoxedHandler),
}

impl AnyMessage {
    pub fn boxed<E: Env>(message: impl Message) -> Self {
        Self::Boxed(Box::new(move |shard, to| {
            message.handle::<E>(shard.downcast_ref().expect("all shards are of one type"), ReplyTo::new(to));
        }))
    }

    pub fn handle<E: Env>(self, shard: &Rc<Shard<E>>, to: Address) {
        match self {
            Self::Append(append) => append.handle(shard, ReplyTo::new(to)),
            Self::AwaitCommit(awaited) => awaited.handle(shard, ReplyTo::new(to)),
            Self::Read(read) => read.handle(shard, ReplyTo::new(to)),
            Self::Refresh(refresh) => refresh.handle(shard, ReplyTo::new(to)),
            Self::Boxed(handler) => handler(shard, to),
        }
    }
}

pub enum AnyReply {
    Append(AppendReply),
    Read(Vec<Result<Fetched, ErrorCode>>),
    Updates(Updates),
    Boxed(Box<dyn Any + Send>),
}

impl AnyReply {
    #[inline]
    pub fn new(reply: impl Any + Send) -> Self {
        cast(reply)
            .map(Self::Append)
            .or_else(|reply| cast(reply).map(Self::Read))
            .or_else(|reply| cast(reply).map(Self::Updates))
            .unwrap_or_else(|reply| Self::Boxed(Box::new(reply)))
    }

    #[inline]
    pub fn open<R: Any>(self) -> R {
        let reply = match self {
            Self::Append(reply) => cast(reply).ok(),
            Self::Read(reply) => cast(reply).ok(),
            Self::Updates(reply) => cast(reply).ok(),
            Self::Boxed(reply) => reply.downcast().ok().map(|reply| *reply),
        };
        reply.expect("a ticket and its `ReplyTo` have one type")
    }
}

/// Succeeds if the two types are the same, which is known when this is compiled.
#[inline(always)]
fn cast<From: Any, To: Any>(value: From) -> Result<To, From> {
    let mut value = Some(value);
    let same = (&mut value as &mut dyn Any).downcast_mut().and_then(Option::take);
    same.ok_or_else(|| value.expect("it was not taken"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_to_produces_and_fetches_are_not_boxed() {
        assert!(matches!(AnyReply::new(AppendReply::Done(Err(ErrorCode::InvalidRecord))), AnyReply::Append(_)));
        assert!(matches!(AnyReply::new(<Read as Message>::Reply::new()), AnyReply::Read(_)));
        assert!(matches!(AnyReply::new(<Box<Refresh> as Message>::Reply::new()), AnyReply::Updates(_)));
        assert_eq!(AnyReply::new(7u8).open::<u8>(), 7);
    }
}
