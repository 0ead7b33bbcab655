//! A command that a broker sends for a client. The broker has authorized it; the principal is for the log.

use std::sync::Arc;

use super::Command;
use crate::types::codec::{Codec, Malformed};

/// That of `Command::Forwarded`.
const TAG: u8 = 31;

#[derive(Clone, Debug)]
pub struct Forwarded {
    pub principal: Arc<str>,
    pub command: Box<Command>,
}

impl Codec for Forwarded {
    fn put(&self, out: &mut Vec<u8>) {
        self.principal.put(out);
        self.command.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let principal = Codec::get(input)?;
        // One within another, often enough, would overflow the stack.
        if input.first() == Some(&TAG) {
            return Err(Malformed);
        }
        Ok(Self { principal, command: Box::new(Command::get(input)?) })
    }
}

#[test]
fn a_forwarded_command_cannot_hold_another() {
    let forward = |command| Command::Forwarded(Forwarded { principal: "User:a".into(), command: Box::new(command) });
    let once = forward(Command::DescribeQuorum);
    assert!(Command::from_bytes(&once.to_bytes()).is_ok());
    assert!(Command::from_bytes(&forward(once).to_bytes()).is_err());
}
