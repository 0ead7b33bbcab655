//! Takes commands to the controller in a client's name.

use futures_util::future::{Either, join_all, ready};

use super::{Access, Api};
use crate::controller::{Command, Forwarded, Outcome, Rejection};
use crate::env::Env;

const COMMANDS_AT_ONCE: usize = 256;

pub(super) fn in_name_of(access: &Access, command: Command) -> Command {
    Command::Forwarded(Forwarded { principal: access.subject.principal.clone(), command: Box::new(command) })
}

impl<E: Env> Api<E> {
    pub(super) fn forward(
        &self,
        access: &Access,
        command: Command,
    ) -> impl Future<Output = Result<Outcome, Rejection>> + use<E> {
        self.shard.command(in_name_of(access, command))
    }

    /// Gives each command's outcome, or the rejection that stood in its place.
    pub(super) async fn run_commands(
        &self,
        access: &Access,
        commands: impl IntoIterator<Item = Result<Command, Rejection>>,
    ) -> Vec<Result<Outcome, Rejection>> {
        let (mut commands, mut outcomes) = (commands.into_iter().peekable(), Vec::new());
        while commands.peek().is_some() {
            let sent = commands.by_ref().take(COMMANDS_AT_ONCE).map(|command| match command {
                Ok(command) => Either::Left(self.forward(access, command)),
                Err(rejection) => Either::Right(ready(Err(rejection))),
            });
            outcomes.extend(join_all(sent).await);
            self.shard.env.yield_now().await;
        }
        outcomes
    }
}
