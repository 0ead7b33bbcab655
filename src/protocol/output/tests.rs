use std::collections::BTreeMap;

use fastrand::Rng;
use kafka_protocol::messages::fetch_response::*;
use kafka_protocol::messages::{ApiVersionsResponse, MetadataResponse, ResponseHeader};
use kafka_protocol::protocol::{Message, StrBytes};
use proptest::prelude::*;
use uuid::Uuid;

use super::*;

/// The frame as kafka-protocol alone would write it.
fn framed<R: Encodable + HeaderVersion>(correlation_id: i32, version: i16, body: &R) -> Vec<u8> {
    let mut frame = Vec::new();
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    header.encode(&mut frame, R::header_version(version)).unwrap();
    body.encode(&mut frame, version).unwrap();
    [&(frame.len() as i32).to_be_bytes()[..], &frame].concat()
}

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

fn some<T>(rng: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..4)).map(|_| make(rng)).collect()
}

fn piece(rng: &mut Rng) -> Bytes {
    let mut piece = vec![0; rng.choice([0, 1, 127, MIN_HELD_LEN - 1, MIN_HELD_LEN, 9000]).unwrap()];
    let marked = piece.len().min(64);
    rng.fill(&mut piece[..marked]);
    piece.into()
}

fn tags(rng: &mut Rng) -> BTreeMap<i32, Bytes> {
    some(rng, |rng| (rng.i32(3..300), Bytes::from_static(b"tag"))).into_iter().collect()
}

fn partition(rng: &mut Rng, version: i16) -> PartitionData {
    let aborted =
        |rng: &mut Rng| AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(rng.i64(..));
    PartitionData::default()
        .with_partition_index(rng.i32(..))
        .with_error_code(rng.i16(..))
        .with_high_watermark(rng.i64(..))
        .with_last_stable_offset(rng.i64(..))
        .with_log_start_offset(rng.i64(..))
        .with_aborted_transactions(rng.bool().then(|| some(rng, aborted)))
        .with_preferred_read_replica(if version >= 11 { rng.i32(..) } else { -1 }.into())
        .with_diverging_epoch(EpochEndOffset::default().with_epoch(rng.i32(-1..1)))
        .with_current_leader(LeaderIdAndEpoch::default().with_leader_epoch(rng.i32(-1..1)))
        .with_snapshot_id(SnapshotId::default().with_epoch(rng.i32(-1..1)))
        .with_records(rng.bool().then_some(Bytes::from_static(b"ignored")))
        .with_unknown_tagged_fields(tags(rng))
}

/// Pushes a Fetch response with every field in use, and returns what it should put on the wire.
fn push_any_fetch(output: &mut Output, rng: &mut Rng, version: i16) -> Vec<u8> {
    let topic = |rng: &mut Rng| {
        FetchableTopicResponse::default()
            .with_topic(StrBytes::from("t".repeat(rng.usize(..250))).into())
            .with_topic_id(Uuid::from_u128(rng.u128(..)))
            .with_partitions(some(rng, |rng| partition(rng, version)))
            .with_unknown_tagged_fields(tags(rng))
    };
    let mut body = FetchResponse::default()
        .with_throttle_time_ms(rng.i32(..))
        .with_error_code(rng.i16(..))
        .with_session_id(if version >= 7 { rng.i32(..) } else { 0 })
        .with_responses(some(rng, topic))
        .with_node_endpoints(some(rng, |rng| NodeEndpoint::default().with_host("host".into()).with_port(rng.i32(..))))
        .with_unknown_tagged_fields(tags(rng));
    let records: Vec<_> = body.responses.iter().flat_map(|topic| &topic.partitions).map(|_| some(rng, piece)).collect();
    output.push_fetch(9, version, &body, records.clone()).unwrap();

    for (partition, pieces) in body.responses.iter_mut().flat_map(|topic| &mut topic.partitions).zip(records) {
        partition.records = Some(pieces.concat().into());
    }
    framed(9, version, &body)
}

fn one_partition() -> FetchResponse {
    let topic = FetchableTopicResponse::default().with_partitions(vec![PartitionData::default()]);
    FetchResponse::default().with_responses(vec![topic])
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
                    pushed.extend(framed(step, version, &body));
                }
                2 => {
                    let one_too_many = vec![vec![piece(&mut rng)]; 2];
                    prop_assert!(output.push_fetch(step, 12, &one_partition(), one_too_many).is_err());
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
    output.push_fetch(1, 12, &one_partition(), vec![vec![small.clone(), large.clone(), small]]).unwrap();
    let mut slices = [IoSlice::new(&[]); 8];
    assert_eq!(output.io_slices(&mut slices), 3);
    assert_eq!(slices[1].as_ptr(), large.as_ptr());
}

#[test]
fn a_failed_push_leaves_nothing_behind() {
    let (mut output, body) = (Output::default(), ApiVersionsResponse::default());
    output.push_response(1, 3, &body).unwrap();
    assert!(output.push_response(2, 4, &one_partition().with_session_id(1)).is_err());
    assert!(output.push_fetch(3, 12, &one_partition(), Vec::new()).is_err());
    let two_gibibytes = vec![Bytes::from(vec![0; 1 << 20]); 2048];
    assert!(output.push_fetch(4, 11, &one_partition(), vec![two_gibibytes]).is_err());
    assert_eq!(send_all(&mut output), framed(1, 3, &body));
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
