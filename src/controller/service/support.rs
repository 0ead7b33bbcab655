//! Which levels the nodes support. Only their live links say so: a node that is down may come back as any release.

use super::Term;
use super::session::Caller;
use crate::controller::{Command, Rejection};
use crate::env::Env;
use crate::metadata::Image;
use crate::types::{ErrorCode, Level};

impl<E: Env> Term<E> {
    /// What the rules cannot see. `image` has the commands before this one, so no registration slips past a new level.
    pub(super) fn check_support(
        &self,
        image: &Image,
        command: &Command,
        caller: Option<&Caller>,
    ) -> Result<(), Rejection> {
        if caller.is_some_and(|caller| caller.level() < image.level) {
            let message = format!("{} is finalized, and this broker does not support it.", image.level);
            return Err(Rejection::new(ErrorCode::UnsupportedVersion, message));
        }
        match command {
            Command::Finalize(finalize) if finalize.level > image.level => {
                self.objection_to(finalize.level, image).map_or(Ok(()), |why| Err(finalize.refused(&why)))
            }
            _ => Ok(()),
        }
    }

    fn objection_to(&self, level: Level, image: &Image) -> Option<String> {
        let brokers =
            image.brokers.values().map(|it| ("Broker", it.id, self.session(it.id, it.run).map(|it| it.level)));
        let controllers = self.quorum.levels().into_iter().map(|(node, level)| ("Controller", node, level));
        // This controller comes first: no link of its own shows more than it supports.
        controllers.chain(brokers).find_map(|(role, node, supported)| match supported {
            None => Some(format!("{role} {} is down, and may not support it: start that node.", node.0)),
            Some(supported) => {
                (supported < level).then(|| format!("{role} {} supports only up to {supported}.", node.0))
            }
        })
    }
}
