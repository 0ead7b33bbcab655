//! What each request does to an id's state. Nothing here changes anything.

use super::{AddPartitions, End, Init, LAST_EPOCH, Phase, Response, State};
use crate::coordinator::Producer;
use crate::metadata::Image;
use crate::protocol::marker::Outcome;
use crate::types::ErrorCode;

pub struct Step {
    pub next: Option<State>,
    /// `None` has the request decided again once the markers are written.
    pub response: Option<Response>,
}

const WAIT: Step = Step { next: None, response: None };

fn grant(producer: Producer, next: Option<State>) -> Step {
    Step { next, response: Some(Response::Producer(producer)) }
}

/// The stock of ids is empty only while the quorum is away.
fn fresh(spare_id: Option<i64>) -> Result<Producer, ErrorCode> {
    spare_id.map(Producer::first).ok_or(ErrorCode::CoordinatorLoadInProgress)
}

pub fn init(state: Option<&State>, request: &Init) -> Result<Step, ErrorCode> {
    let Init { timeout_ms, known, spare_id } = *request;
    let start = |producer| grant(producer, Some(State::empty(producer, known, timeout_ms)));
    let Some(state) = state else { return fresh(spare_id).map(start) };
    let (current, is_retry) = (state.current(), known.is_some() && known == state.previous);
    if known.is_some_and(|known| known != current) && !is_retry {
        return Err(ErrorCode::ProducerFenced);
    }
    match state.phase {
        Phase::Prepared(_) => Ok(WAIT),
        Phase::Ongoing => Ok(Step { next: Some(state.prepared_with_bump(Outcome::Abort, known, None)), ..WAIT }),
        _ if is_retry && current.epoch <= LAST_EPOCH => Ok(start(current)),
        _ if current.epoch < LAST_EPOCH => Ok(start(Producer { epoch: current.epoch + 1, ..current })),
        _ => fresh(spare_id).map(start),
    }
}

fn check_producer(state: &State, producer: Producer) -> Result<(), ErrorCode> {
    let known = [Some(state.current()), Some(state.producer), state.previous];
    if producer == state.current() && producer.epoch <= LAST_EPOCH {
        Ok(())
    } else if known.iter().flatten().any(|known| known.id == producer.id) {
        Err(ErrorCode::ProducerFenced)
    } else {
        Err(ErrorCode::InvalidProducerIdMapping)
    }
}

pub fn add_partitions(state: &State, request: &AddPartitions, image: &Image, now_ms: i64) -> Result<Step, ErrorCode> {
    check_producer(state, request.producer)?;
    // A mere check does not wait: its write belongs to the transaction that is ending, and must not join the next.
    if request.adds && matches!(state.phase, Phase::Prepared(_)) {
        return Ok(WAIT);
    }
    let begin = || match state.phase {
        Phase::Ongoing => state.clone(),
        _ => State { phase: Phase::Ongoing, previous: None, started_ms: now_ms, is_v2: false, ..state.clone() },
    };
    let mut next = None;
    let results = request.partitions.iter().map(|&id| {
        // Markers skip what the image lacks, taking it for deleted. So what it has yet to show cannot be added.
        let topic = image.partition(id).and(image.topic(id.topic)).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        if !state.includes(&topic.name, id.index) {
            let next = request.adds.then(|| next.get_or_insert_with(begin)).ok_or(ErrorCode::InvalidTxnState)?;
            next.partitions.entry(topic.name.clone()).or_default().insert(id.index);
        }
        Ok(())
    });
    let response = Some(Response::Added(results.collect()));
    Ok(Step { next, response })
}

pub fn end(state: &State, request: &End, now_ms: i64) -> Result<Step, ErrorCode> {
    let End { producer, outcome, is_v2, spare_id } = *request;
    if is_repeat(state, request) {
        return match state.phase {
            Phase::Prepared(decided) if decided == outcome => Ok(WAIT),
            Phase::Complete(decided) if decided != outcome => Err(ErrorCode::InvalidTxnState),
            // A timeout took the epoch that is kept for fencing.
            Phase::Complete(_) if is_v2 && state.producer.epoch > LAST_EPOCH => {
                fresh(spare_id).map(|producer| grant(producer, Some(State { producer, ..state.clone() })))
            }
            Phase::Complete(_) => Ok(grant(state.producer, None)),
            _ => Err(ErrorCode::InvalidTxnState),
        };
    }
    check_producer(state, producer)?;
    let next = match (state.phase, is_v2) {
        (Phase::Ongoing, false) => State { phase: Phase::Prepared(outcome), ..state.clone() },
        (Phase::Prepared(_), true) => return Ok(WAIT),
        // The client cannot know whether a write that it gave up on has opened a transaction, or is about to.
        (phase, true) if phase == Phase::Ongoing || outcome == Outcome::Abort => {
            let next_id = (producer.epoch == LAST_EPOCH).then(|| fresh(spare_id)).transpose()?.map(|next| next.id);
            let started_ms = if phase == Phase::Ongoing { state.started_ms } else { now_ms };
            State { started_ms, ..state.prepared_with_bump(outcome, Some(producer), next_id) }
        }
        _ => return Err(ErrorCode::InvalidTxnState),
    };
    Ok(grant(next.current(), Some(next)))
}

/// Whether the request is about the transaction that was decided last.
fn is_repeat(state: &State, request: &End) -> bool {
    let (Phase::Prepared(decided) | Phase::Complete(decided)) = state.phase else { return false };
    let is_previous = state.previous == Some(request.producer);
    // A process that finishes another's transaction may speak the older protocol, whichever that one spoke.
    if request.is_v2 {
        is_previous
    } else {
        request.producer == state.producer || (is_previous && decided == Outcome::Commit)
    }
}
