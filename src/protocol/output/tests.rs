use fastrand::Rng;
use kafka_protocol::messages::fetch_response::*;
use kafka_protocol::messages::{ApiVersionsResponse, FetchResponse, MetadataResponse};
use kafka_protocol::protocol::{Message, StrBytes};
use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::protocol::produce::comparison::key_of;
use crate::protocol::testing::{response_frame, some};

/// One vectored write of at most `slices` slices, of which the socket takes `bytes`.
fn send(output: &mut Output, slices: usize, bytes: usize) -> Vec<u8> {
    let mut into = vec![IoSlice::new(&[]); slices];
    let filled = output.io_slices(&mut into);
    assert!(into[..filled].iter().all(|slice| !slice.is_empty()));
    let mut sent = into[..filled].iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
    sent.truncate(bytes);
    output.advance(sent.len());
    sent
}

fn send_all(output: &mut Output) -> Vec<u8> {
    let sent = send(output, 1024, usize::MAX);
    assert!(output.is_empty());
    sent
}

fn piece(rng: &mut Rng) -> Bytes {
    let mut piece = vec![0; rng.choice([0, 1, 127, MIN_HELD_LEN - 1, MIN_HELD_LEN, 9000]).unwrap()];
    let marked = piece.len().min(64);
    rng.fill(&mut piece[..marked]);
    piece.into()
}

/// Writes any partition, and gives it as kafka-protocol would have it.
fn write_any_partition(writer: &mut FetchWriter, rng: &mut Rng, version: i16) -> PartitionData {
    let (high_watermark, last_stable, log_start) = (rng.i64(..), rng.i64(..), rng.i64(..));
    let head = PartitionHead { index: rng.i32(..), error: rng.i16(..), high_watermark, last_stable, log_start };
    let data = PartitionData::default()
        .with_partition_index(head.index)
        .with_error_code(head.error)
        .with_high_watermark(high_watermark)
        .with_last_stable_offset(last_stable)
        .with_log_start_offset(log_start);
    if rng.u8(..3) == 0 {
        let lists_aborted = rng.bool();
        writer.empty_partition(head, lists_aborted);
        return data.with_aborted_transactions(lists_aborted.then(Vec::new)).with_records(Some(Bytes::new()));
    }
    let aborted =
        |rng: &mut Rng| AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(rng.i64(..));
    let body = PartitionBody {
        aborted: rng.bool().then(|| some(rng, aborted)),
        preferred_replica: (version >= 11 && rng.bool()).then(|| rng.i32(..)),
        records: some(rng, piece),
        diverging_epoch: rng.bool().then(|| EpochEndOffset::default().with_epoch(rng.i32(-1..1))),
        current_leader: rng.bool().then(|| LeaderIdAndEpoch::default().with_leader_epoch(rng.i32(-1..1))),
    };
    let data = data
        .with_aborted_transactions(body.aborted.clone())
        .with_preferred_read_replica(body.preferred_replica.unwrap_or(-1).into())
        .with_records(Some(body.records.concat().into()))
        .with_diverging_epoch(body.diverging_epoch.clone().unwrap_or_default())
        .with_current_leader(body.current_leader.clone().unwrap_or_default());
    writer.partition(head, body).unwrap();
    data
}

/// Pushes a Fetch response with every field in use, and returns what it should put on the wire.
fn push_any_fetch(output: &mut Output, rng: &mut Rng, version: i16) -> Vec<u8> {
    let session_id = if version >= 7 { rng.i32(..) } else { 0 };
    let head = FetchHead { throttle_ms: rng.i32(..), error: rng.i16(..), session_id };
    let mut body = FetchResponse::default()
        .with_throttle_time_ms(head.throttle_ms)
        .with_error_code(head.error)
        .with_session_id(session_id)
        .with_node_endpoints(some(rng, |rng| NodeEndpoint::default().with_host("host".into()).with_port(rng.i32(..))));
    let pushed = output.push_fetch(9, version, head, |writer| {
        let counts = some(rng, |rng| rng.usize(..4));
        writer.topics(counts.len());
        for count in counts {
            let (name, id) = ("t".repeat(rng.usize(..250)), Uuid::from_u128(rng.u128(..)));
            writer.topic(key_of(version, &name, id), count)?;
            let partitions = (0..count).map(|_| write_any_partition(writer, rng, version)).collect();
            writer.end_topic();
            let topic = FetchableTopicResponse::default().with_topic(StrBytes::from(name).into()).with_topic_id(id);
            body.responses.push(topic.with_partitions(partitions));
        }
        Ok(body.node_endpoints.clone())
    });
    pushed.unwrap();
    response_frame(9, version, &body)
}

/// Pushes a Fetch response with these records. It fails at its end if it is too old for the preferred replica.
fn push_records(output: &mut Output, version: i16, records: Vec<Bytes>) -> anyhow::Result<()> {
    output.push_fetch(1, version, FetchHead::default(), |writer| {
        let head = PartitionHead { index: 0, error: 0, high_watermark: 0, last_stable: 0, log_start: 0 };
        writer.topics(1);
        writer.topic(key_of(version, "topic", Uuid::nil()), 2)?;
        writer.partition(head, PartitionBody { records, ..PartitionBody::default() })?;
        writer.partition(head, PartitionBody { preferred_replica: Some(1), ..PartitionBody::default() })?;
        writer.end_topic();
        Ok(Vec::new())
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_fetch_is_encoded_as_kafka_protocol_would_in_every_version(seed: u64) {
        let (mut output, mut rng) = (Output::default(), Rng::with_seed(seed));
        for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
            let expected = push_any_fetch(&mut output, &mut rng, version);
            prop_assert!(send_all(&mut output) == expected, "version {version}");
        }
    }

    #[test]
    fn partial_sends_between_pushes_lose_and_repeat_nothing(seed: u64) {
        let (mut output, mut rng) = (Output::default(), Rng::with_seed(seed));
        let (mut pushed, mut sent) = (Vec::new(), Vec::new());
        for step in 0..200 {
            match rng.u8(..16) {
                0 => pushed.extend(push_any_fetch(&mut output, &mut rng, 12)),
                1 => {
                    let (body, version) = (MetadataResponse::default(), rng.i16(0..=13));
                    output.push_response(step, version, &body).unwrap();
                    pushed.extend(response_frame(step, version, &body));
                }
                2 => {
                    prop_assert!(push_records(&mut output, 10, vec![piece(&mut rng)]).is_err());
                }
                _ => {
                    let most = rng.choice([0, 1, 50, MIN_HELD_LEN, usize::MAX]).unwrap();
                    sent.extend(send(&mut output, rng.usize(..5), most));
                }
            }
            prop_assert_eq!(output.len(), pushed.len() - sent.len());
        }
        sent.extend(send_all(&mut output));
        prop_assert!(sent == pushed);
        prop_assert!(output.copied.capacity() <= MAX_IDLE_BYTES && output.held.capacity() <= MAX_IDLE_PIECES);
    }
}

#[test]
fn a_large_piece_is_sent_from_where_it_lies() {
    let (small, large) = (Bytes::from(vec![1; MIN_HELD_LEN - 1]), Bytes::from(vec![2; MIN_HELD_LEN]));
    let mut output = Output::default();
    push_records(&mut output, 12, vec![small.clone(), large.clone(), small]).unwrap();
    let mut slices = [IoSlice::new(&[]); 8];
    assert_eq!(output.io_slices(&mut slices), 3);
    assert_eq!(slices[1].as_ptr(), large.as_ptr());
}

#[test]
fn a_failed_push_leaves_nothing_behind() {
    let (mut output, body) = (Output::default(), ApiVersionsResponse::default());
    output.push_response(1, 3, &body).unwrap();
    assert!(output.push_response(2, 4, &FetchResponse::default().with_session_id(1)).is_err());
    assert!(push_records(&mut output, 10, Vec::new()).is_err());
    let two_gibibytes = vec![Bytes::from(vec![0; 1 << 20]); 2048];
    assert!(push_records(&mut output, 11, two_gibibytes).is_err());
    assert_eq!(send_all(&mut output), response_frame(1, 3, &body));
}

#[test]
fn a_connection_that_stays_a_little_behind_keeps_little() {
    let mut output = Output::default();
    for id in 0..10_000 {
        output.push_response(id, 12, &MetadataResponse::default()).unwrap();
        output.advance(output.len() - 1);
    }
    assert!(output.copied.capacity() <= 4 * MAX_IDLE_BYTES);
}
