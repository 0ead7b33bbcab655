//! Getting the id and epoch of a producer.

use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest, TransactionalId};

use crate::client::Connection;
use crate::client::failure::accepted;
use crate::client::layout::address;

pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

/// A fresh identity for an idempotent producer.
pub fn init_producer(connection: &mut Connection) -> Result<ProducerIdentity> {
    let response = connection.call(&InitProducerIdRequest::default().with_transactional_id(None))?;
    accepted(response.error_code, None).context("cannot get a producer id")?;
    Ok(ProducerIdentity { id: response.producer_id.0, epoch: response.producer_epoch })
}

/// Asks `broker` for the coordinator of `id`, and that for an identity. Gives the coordinator's address too.
pub fn init_transactions(
    broker: &str,
    id: &TransactionalId,
    transaction_timeout: Duration,
    timeout: Duration,
) -> Result<(String, ProducerIdentity)> {
    const TRANSACTION: i8 = 1;
    let find = FindCoordinatorRequest::default().with_key_type(TRANSACTION).with_coordinator_keys(vec![id.0.clone()]);
    let found = Connection::open(broker, timeout)?.call(&find)?.coordinators;
    let found = found.first().context("the broker names no transaction coordinator")?;
    accepted(found.error_code, found.error_message.as_deref()).context("cannot find a transaction coordinator")?;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(id.clone()))
        .with_transaction_timeout_ms(transaction_timeout.as_millis().try_into().unwrap_or(i32::MAX));
    let coordinator = address(&found.host, found.port);
    let response = Connection::open(&coordinator, timeout)?.call(&request)?;
    accepted(response.error_code, None).context("cannot get a transactional producer id")?;
    Ok((coordinator, ProducerIdentity { id: response.producer_id.0, epoch: response.producer_epoch }))
}
