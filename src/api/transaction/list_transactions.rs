//! ListTransactions, of all partitions that this broker coordinates. It filters by age from version 1, and by a
//! pattern for the id from version 2.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse, ProducerId, TransactionalId};

use crate::api::convert::text;
use crate::api::prelude::*;
use crate::coordinator::re2::{self, Alphabet};
use crate::coordinator::transaction::{Filter, Listed, Phase, Request, TRANSACTIONS_TOPIC};

/// Kafka knows these too, though it never lists an id in them.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];
/// Other large responses wait meanwhile.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(2);

impl Handler for ListTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const SHAPE: Shape = shape! {
        state_filters: [string],
        producer_id_filters: [i64],
        duration_filter: i64 since 1,
        transactional_id_pattern: string since 2,
    };
    const RULE: Rule = Rule::EachResource;
    const COLLECTS: bool = true;

    async fn serve<E: Env>(api: &Api<E>, call: Call, _: &Caller, access: &Access) -> Result<Output, Fatal> {
        let request: Self = call.decode()?;
        let mut states = request.state_filters;
        let is_wanted = |phase: &Phase| states.is_empty() || states.iter().any(|state| **state == *phase.name());
        let filter = Filter {
            phases: Phase::ALL.into_iter().filter(is_wanted).collect(),
            producer_ids: request.producer_id_filters.iter().map(|id| id.0).collect(),
            older_than_ms: Some(request.duration_filter).filter(|&ms| ms >= 0),
        };
        states
            .retain(|state| !Phase::ALL.map(Phase::name).iter().chain(&PASSING_STATES).any(|known| **state == **known));
        let found = collect_transactions(api, Arc::new(filter)).await;

        let pattern = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
        // Compiling a pattern is too slow for the reactor.
        let entries = if pattern.is_some() { usize::MAX } else { found.as_ref().map_or(0, Vec::len) };
        let access = access.detached();
        api.respond_sized(call, entries, move || {
            let response = ListTransactionsResponse::default().with_unknown_state_filters(states);
            match found.and_then(|found| matching(found, pattern.as_deref(), &access)) {
                Ok(listed) => response.with_transaction_states(listed),
                Err(code) => response.with_error_code(code.code()),
            }
        })
        .await
    }
}

impl_answer! { ListTransactionsResponse, errors: error_code }

async fn collect_transactions<E: Env>(api: &Api<E>, filter: Arc<Filter>) -> Result<Vec<Listed>, ErrorCode> {
    let (view, mut found) = (api.shard.view(), Vec::new());
    for route in view.by_name(TRANSACTIONS_TOPIC).into_iter().flat_map(|topic| topic.local_routes()) {
        let mut page = Some(None);
        while let Some(after) = page.take() {
            match api.ask_transactions_in(route, Request::list(filter.clone(), after)).await {
                Ok((listed, next)) => {
                    found.extend(listed);
                    page = next.map(Some);
                    api.shard.env.yield_now().await;
                }
                Err(ErrorCode::NotCoordinator) => {}
                Err(code) => return Err(code),
            }
        }
    }
    Ok(found)
}

fn matching(found: Vec<Listed>, pattern: Option<&str>, access: &Access) -> Result<Vec<TransactionState>, ErrorCode> {
    let regex = pattern
        .map(|pattern| re2::compile(pattern, Alphabet::Unicode).ok_or(ErrorCode::InvalidRegularExpression))
        .transpose()?;
    let visible =
        found.into_iter().filter(|listed| access.may(Operation::Describe, Resource::TransactionalId(&listed.id)));
    let (mut passed, began) = (Vec::new(), Instant::now());
    for listed in visible {
        if regex.is_some() && began.elapsed() > MAX_MATCHING_TIME {
            return Err(ErrorCode::InvalidRegularExpression);
        }
        passed.extend(regex.as_ref().is_none_or(|regex| regex.is_match(&listed.id)).then_some(listed));
    }
    let states = passed.into_iter().map(|Listed { id, producer_id, phase }| {
        TransactionState::default()
            .with_transactional_id(TransactionalId(text(&id)))
            .with_producer_id(ProducerId(producer_id))
            .with_transaction_state(phase.name().into())
    });
    Ok(states.collect())
}
