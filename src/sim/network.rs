//! The simulated network.

use std::io;

use bytes::Bytes;

use super::executor::Sim;
use crate::env::{Link, Network};

pub enum SimLink {}

impl Link for SimLink {
    async fn send(&self, _: Vec<Bytes>) -> io::Result<()> {
        match *self {}
    }

    async fn receive(&self) -> io::Result<Bytes> {
        match *self {}
    }
}

impl Network for Sim {
    type Link = SimLink;

    async fn connect(&self, _: &str, _: u16) -> io::Result<SimLink> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}
