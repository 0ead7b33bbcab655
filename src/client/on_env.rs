//! The driver for shards, and for the simulator: it waits only through `env`.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::connection::{Connection, Transport};
use super::failure::Silent;
use super::layout::host_and_port;
use super::routing::Driver;
use crate::env::{Clock, Env, Link, Role, timeout};
use crate::protocol::exchange::CLIENT_ID;

/// It connects with the node's own credentials for other brokers.
#[derive(Clone)]
pub struct OnEnv<E> {
    pub env: E,
    pub timeout: Duration,
}

pub struct TimedLink<E: Env> {
    driver: OnEnv<E>,
    link: E::Link,
}

impl<E: Env> Driver for OnEnv<E> {
    type Transport = TimedLink<E>;

    fn clock(&self) -> &impl Clock {
        &self.env
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    async fn connect(&self, address: &str) -> Result<Connection<TimedLink<E>>> {
        let (host, port) = host_and_port(address)?;
        let link = self.in_time(self.env.connect_to(Role::Broker, host, port)).await;
        let link = link.with_context(|| format!("cannot connect to {address}"))?;
        Connection::greet(TimedLink { driver: self.clone(), link }, address, CLIENT_ID.into()).await
    }
}

impl<E: Env> OnEnv<E> {
    async fn in_time<T>(&self, step: impl Future<Output = io::Result<T>>) -> Result<T> {
        Ok(timeout(&self.env, self.timeout, step).await.ok_or(Silent)??)
    }
}

impl<E: Env> Transport for TimedLink<E> {
    async fn send(&mut self, frame: Bytes) -> Result<()> {
        self.driver.in_time(self.link.send(vec![frame])).await
    }

    async fn receive(&mut self) -> Result<Bytes> {
        self.driver.in_time(self.link.receive()).await
    }
}
