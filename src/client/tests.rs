//! The blocking client against a server on loopback that lies, and the racing of addresses.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;
use std::{future, thread};

use anyhow::{Result, anyhow, bail};
use futures_lite::future::block_on;
use kafka_protocol::messages::ApiKey;

use super::routing::race;
use super::{Access, Blocking, Cluster};
use crate::types::codec::Codec;

fn driver() -> Blocking {
    Blocking { access: Access::default(), timeout: Duration::from_secs(60) }
}

/// The answer to the request with this number.
fn frame(number: i32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as i32 + 4, number).to_bytes(), body].concat()
}

/// Asks for the brokers of a server that sends these answers in turn and then closes.
fn first_broker(answers: Vec<Vec<u8>>) -> Result<String, String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut cluster = Cluster::new(driver(), vec![listener.local_addr().unwrap().to_string()]);
    thread::spawn(move || {
        let (mut socket, mut size) = (listener.accept().unwrap().0, [0; 4]);
        for answer in answers {
            socket.read_exact(&mut size).unwrap();
            socket.read_exact(&mut vec![0; u32::from_be_bytes(size) as usize]).unwrap();
            socket.write_all(&answer).unwrap();
        }
    });
    cluster.live_brokers().map(|brokers| brokers[&1].address.clone()).map_err(|error| format!("{error:#}"))
}

fn metadata(version: i16, body: &[u8]) -> Vec<Vec<u8>> {
    let versions = ((0_i16, 1_i32), (ApiKey::Metadata as i16, (version, version))).to_bytes();
    vec![frame(1, &versions), frame(2, body)]
}

#[test]
fn false_lengths_and_counts_give_a_clear_error() {
    const MOST: [u8; 4] = i32::MAX.to_be_bytes();
    const COMPACT_MOST: [u8; 5] = [0xff, 0xff, 0xff, 0xff, 0x0f];
    // In version 4 the throttle time comes first. In version 12 the header's tags come before that.
    let (classic, compact) = ([0; 4], [0; 5]);
    let no_brokers = [&classic[..], &[0; 4], &[0xff; 2], &[0; 4]].concat();
    for (answers, expected) in [
        (vec![MOST.into()], "not in Kafka's plaintext protocol"),
        (vec![(200_i32 << 20).to_bytes()], "the broker closed the connection"),
        (vec![frame(7, &[0; 6])], "it belongs to another request"),
        (vec![frame(1, &[&[0; 2], &MOST[..]].concat())], "claims a length of 2147483647 with 0 bytes left"),
        (metadata(4, &[&classic[..], &MOST, &[0; 9]].concat()), "claims a length of 2147483647 with 9 bytes left"),
        (metadata(4, &[&no_brokers[..], &MOST].concat()), "claims a length of 2147483647"),
        (metadata(4, &[&classic[..], &[0, 0, 0, 1], &[0; 4], &[0x7f; 2]].concat()), "malformed"),
        (metadata(12, &[&compact[..], &COMPACT_MOST, &[0]].concat()), "claims a length of 4294967294 with 1 bytes"),
        (metadata(12, &[&compact[..], &[2], &[0; 4], &COMPACT_MOST].concat()), "claims a length of 4294967294"),
        (metadata(12, &[&compact[..], &[0xff; 9]].concat()), "malformed"),
    ] {
        let error = first_broker(answers).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn values_that_would_be_false_as_lengths_arrive_unchanged() {
    let (port, vendors_tag) = (9092_i32.to_be_bytes(), [1, 0x90, 0x4e, 0]);
    let broker = [&[0, 0, 0, 1, 2, b'h'][..], &port, &[0, 0]].concat();
    let body = [&[0; 5][..], &[2], &broker, &[0], &[0; 4], &[1], &vendors_tag].concat();
    assert_eq!(first_broker(metadata(12, &body)), Ok("h:9092".into()));
}

#[test]
fn an_attempt_that_never_ends_does_not_hide_a_later_success() {
    async fn attempt(number: i32) -> Result<i32> {
        match number {
            0 => future::pending().await,
            1 => bail!("refused"),
            _ => Ok(number),
        }
    }
    assert_eq!(block_on(race(&driver(), (0..3).map(attempt))).unwrap(), 2);
}

#[test]
fn every_failure_is_named() {
    let attempts = ["a", "b"].map(|name| future::ready(Err::<(), _>(anyhow!("{name} refused"))));
    assert_eq!(block_on(race(&driver(), attempts.into_iter())).unwrap_err().to_string(), "a refused; b refused");
}
