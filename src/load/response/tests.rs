use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, TopicName};
use kafka_protocol::protocol::Message;

use super::*;
use crate::protocol::testing::response_frame;

fn produce_response(partition: PartitionProduceResponse, version: i16) -> Vec<u8> {
    let topic = TopicProduceResponse::default().with_name(TopicName("t".into()));
    let topic = topic.with_partition_responses(vec![partition]);
    response_frame(7, version, &ProduceResponse::default().with_responses(vec![topic]))
}

fn fetch_response(partitions: Vec<PartitionData>, version: i16) -> Vec<u8> {
    let topic = FetchableTopicResponse::default().with_topic(TopicName("t".into())).with_partitions(partitions);
    response_frame(7, version, &FetchResponse::default().with_responses(vec![topic]))
}

fn batch(len: u32) -> Vec<u8> {
    [vec![0; 8], len.to_bytes(), vec![len as u8; len as usize]].concat()
}

/// Hands over only as many bytes as the reader asks for, which tries every place where a read can end.
fn pieces(stream: &[u8], version: i16) -> Result<Vec<Piece<'_>>> {
    let (mut reader, mut found, mut start, mut end) = (FetchReader::new(version), Vec::new(), 0, 0);
    while end <= stream.len() {
        let mut input = &stream[start..end];
        let piece = reader.next(&mut input)?;
        start = end - input.len();
        match piece {
            Piece::Want(count) => end = start + count,
            piece => found.push(piece),
        }
    }
    Ok(found)
}

#[test]
fn an_ack_is_read_in_every_version_once_it_is_whole() {
    for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
        let bytes = produce_response(PartitionProduceResponse::default().with_index(3).with_base_offset(42), version);
        assert!(take_ack(&mut &bytes[..bytes.len() - 1], version).unwrap().is_none());
        let mut input = &bytes[..];
        let ack = take_ack(&mut input, version).unwrap().unwrap();
        assert_eq!((ack.correlation_id, ack.partition, ack.base_offset, input.len()), (7, 3, Offset(42), 0));
    }
}

#[test]
fn a_refused_batch_gives_the_brokers_reason() {
    let refused = PartitionProduceResponse::default().with_error_code(87).with_error_message(Some("no key".into()));
    let error = take_ack(&mut &produce_response(refused, 9)[..], 9).unwrap().unwrap().refusal.unwrap().error;
    assert_eq!(format!("{error:#}"), "partition 0 refused a batch: InvalidRecord (error 87): no key");
}

#[test]
fn batches_are_found_in_every_version_and_fragments_are_dropped() {
    let (a, b) = (batch(60), batch(300));
    let partition = |index, records: &[&[u8]]| {
        PartitionData::default().with_partition_index(index).with_records(Some(records.concat().into()))
    };
    for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
        let partitions = vec![
            partition(4, &[&a, &b, &b[..100]]).with_aborted_transactions(Some(vec![AbortedTransaction::default()])),
            partition(5, &[]).with_records(None).with_aborted_transactions(None),
            partition(6, &[&a, &a[..5]]),
        ];
        let stream =
            [fetch_response(partitions, version), response_frame(7, version, &FetchResponse::default())].concat();
        let expected = [
            Piece::Begin { correlation_id: 7 },
            Piece::Batch { partition: 4, bytes: &a },
            Piece::Batch { partition: 4, bytes: &b },
            Piece::Batch { partition: 6, bytes: &a },
            Piece::End,
            Piece::Begin { correlation_id: 7 },
            Piece::End,
        ];
        assert_eq!(pieces(&stream, version).unwrap(), expected, "version {version}");
    }
}

#[test]
fn a_failed_fetch_is_an_error() {
    let stream = fetch_response(vec![PartitionData::default().with_partition_index(2).with_error_code(1)], 12);
    let error = pieces(&stream, 12).unwrap_err();
    assert_eq!(format!("{error:#}"), "cannot fetch partition 2: OffsetOutOfRange (error 1)");
    assert!(pieces(&response_frame(7, 12, &FetchResponse::default().with_error_code(70)), 12).is_err());
    assert!(pieces(&[0, 0, 0, 2, 0, 0], 12).is_err());
}
