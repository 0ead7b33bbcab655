//! The commands that this broker has for the controller, from their asking to their answer. Each is sent at most
//! once, and each is answered.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::controller::service::messages::{COMMANDS_IN_FLIGHT, CommandClass, ToController};
use crate::controller::{Command, Outcome, Rejection};
use crate::types::ErrorCode;

/// How long a command waits for a controller that has long been away. It also keeps a caller's retries slow.
const LEAST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const NOT_SENT: &str = "No controller is active, or it is too busy.";
const FATE_UNKNOWN: &str = "The controller did not answer. The change may or may not have been made.";

pub type Answer = Box<dyn FnOnce(Result<Outcome, Rejection>)>;

struct Caller {
    since: Duration,
    answer: Answer,
}

impl Caller {
    fn time_out(self, why: &str) {
        (self.answer)(Err(Rejection::new(ErrorCode::RequestTimedOut, why)));
    }
}

#[derive(Default)]
struct Queue {
    /// Each belongs to a shard's ticket or to one of the node's tasks, which bounds them.
    unsent: VecDeque<(Caller, Command)>,
    sent: BTreeMap<u64, Caller>,
}

pub struct Commands {
    queues: [Queue; 2],
    next_number: u64,
    /// Each with the index of the metadata that the shards must show first.
    decided: VecDeque<(u64, Caller, Result<Outcome, Rejection>)>,
    /// An absence of the controller is waited out for this long, which covers an election.
    patience: Duration,
    away_since: Option<Duration>,
}

impl Commands {
    pub fn new(patience: Duration, now: Duration) -> Self {
        Self { queues: Default::default(), next_number: 0, decided: VecDeque::new(), patience, away_since: Some(now) }
    }

    pub fn add(&mut self, command: Command, answer: Answer, now: Duration) {
        self.queues[CommandClass::of(&command) as usize].unsent.push_back((Caller { since: now, answer }, command));
    }

    pub fn is_empty(&self) -> bool {
        self.decided.is_empty() && self.queues.iter().all(|class| class.unsent.is_empty() && class.sent.is_empty())
    }

    /// Since when there has been no session, if there is none.
    pub fn away_since(&self) -> Option<Duration> {
        self.away_since
    }

    pub fn on_session_opened(&mut self) {
        self.away_since = None;
    }

    pub fn on_session_ended(&mut self, now: Duration) {
        self.away_since = Some(now);
        let sent = self.queues.iter_mut().flat_map(|class| std::mem::take(&mut class.sent).into_values());
        sent.for_each(|caller| caller.time_out(FATE_UNKNOWN));
    }

    pub fn next_to_send(&mut self) -> Option<ToController> {
        let class =
            self.queues.iter_mut().find(|class| !class.unsent.is_empty() && class.sent.len() < COMMANDS_IN_FLIGHT)?;
        let (caller, command) = class.unsent.pop_front()?;
        self.next_number += 1;
        class.sent.insert(self.next_number, caller);
        Some(ToController::Command { number: self.next_number, command })
    }

    pub fn on_outcome(&mut self, number: u64, outcome: Result<Outcome, Rejection>, index: u64) {
        let caller = self.queues.iter_mut().find_map(|class| class.sent.remove(&number));
        self.decided.extend(caller.map(|caller| (index, caller, outcome)));
    }

    pub fn on_published(&mut self, published: u64) {
        while let Some((_, caller, outcome)) = self.decided.pop_front_if(|(index, ..)| *index <= published) {
            (caller.answer)(outcome);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        let is_overdue = |caller: &Caller| now >= caller.since + LONGEST_WAIT;
        let is_hopeless = self.away_since.is_some_and(|since| now >= since + self.patience);
        let gives_up = |caller: &Caller| is_overdue(caller) || is_hopeless && now >= caller.since + LEAST_WAIT;
        for class in &mut self.queues {
            while let Some((caller, _)) = class.unsent.pop_front_if(|(caller, _)| gives_up(caller)) {
                caller.time_out(NOT_SENT);
            }
            while let Some(oldest) = class.sent.first_entry().filter(|oldest| is_overdue(oldest.get())) {
                oldest.remove().time_out(FATE_UNKNOWN);
            }
        }
        while let Some((_, caller, _)) = self.decided.pop_front_if(|(_, caller, _)| is_overdue(caller)) {
            caller.time_out(FATE_UNKNOWN);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(3);

    struct Fixture {
        commands: Commands,
        answers: Rc<RefCell<Vec<Result<(), String>>>>,
    }

    impl Fixture {
        fn new() -> Self {
            Self { commands: Commands::new(PATIENCE, Duration::ZERO), answers: Rc::default() }
        }

        fn add(&mut self, command: Command, now: Duration) {
            let answers = self.answers.clone();
            let answer = move |result: Result<_, Rejection>| {
                answers.borrow_mut().push(result.map(drop).map_err(|rejection| rejection.message));
            };
            self.commands.add(command, Box::new(answer), now);
        }
    }

    #[test]
    fn an_outcome_waits_for_the_shards_and_outlives_its_session() {
        let mut fixture = Fixture::new();
        fixture.commands.on_session_opened();
        (0..3).for_each(|_| fixture.add(Command::TakeProducerIds, Duration::ZERO));
        (0..2).for_each(|_| assert!(fixture.commands.next_to_send().is_some()));
        fixture.commands.on_outcome(1, Ok(Outcome::Done), 7);
        fixture.commands.on_published(6);
        fixture.commands.on_session_ended(Duration::ZERO);
        assert_eq!(fixture.answers.take(), [Err(FATE_UNKNOWN.to_owned())]);
        fixture.commands.on_published(7);
        assert_eq!(fixture.answers.take(), [Ok(())]);
        assert!(fixture.commands.next_to_send().is_some(), "the unsent one waits for the next session");
    }

    #[test]
    fn an_election_is_waited_out_and_a_long_absence_is_not() {
        let mut fixture = Fixture::new();
        fixture.add(Command::TakeProducerIds, Duration::ZERO);
        fixture.commands.expire(PATIENCE - LEAST_WAIT);
        assert_eq!(fixture.answers.take(), []);
        fixture.add(Command::TakeProducerIds, PATIENCE);
        for now in [PATIENCE, PATIENCE + LEAST_WAIT] {
            fixture.commands.expire(now);
            assert_eq!(fixture.answers.take(), [Err(NOT_SENT.to_owned())]);
        }
        assert!(fixture.commands.is_empty());
    }

    #[test]
    fn an_urgent_command_passes_a_flood_of_others() {
        let mut fixture = Fixture::new();
        (0..2 * COMMANDS_IN_FLIGHT).for_each(|_| fixture.add(Command::ElectPreferred(None), Duration::ZERO));
        assert_eq!(std::iter::from_fn(|| fixture.commands.next_to_send()).count(), COMMANDS_IN_FLIGHT);
        fixture.add(Command::TakeProducerIds, Duration::ZERO);
        assert!(matches!(
            fixture.commands.next_to_send(),
            Some(ToController::Command { command: Command::TakeProducerIds, .. })
        ));
    }
}
