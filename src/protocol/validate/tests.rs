use kafka_protocol::records::RecordBatchDecoder;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::protocol::batch::CONTROL;
use crate::protocol::records::first_at_or_after;
use crate::protocol::testing::{BatchBuilder, CODECS, with_header};

const NOW: i64 = 1_700_000_000_000;
const HOUR: i64 = 3_600_000;

fn verdict(batch: &Bytes, config: &TopicConfig) -> Result<Checked, Refusal> {
    match validate(batch, config, 9, NOW, usize::MAX, &mut { usize::MAX }) {
        Verdict::Accepted(checked) => Ok(checked),
        Verdict::Refused(refusal) => Err(refusal),
        Verdict::TooSlow => panic!("too slow with no limit on work"),
    }
}

fn code(batch: &Bytes, config: &TopicConfig) -> Option<ErrorCode> {
    verdict(batch, config).err().map(|refusal| refusal.code)
}

fn at_times(times: &[i64]) -> BatchBuilder {
    times.iter().fold(BatchBuilder::new(), |batch, &time| batch.record(None, b"value", time))
}

fn zeros(len: usize, codec: Compression) -> Bytes {
    BatchBuilder::new().record(None, &vec![0; len], NOW).compression(codec).build()
}

/// A stored batch's records as kafka-protocol reads them, once we have taken the compression off.
fn decode(batch: &[u8]) -> Vec<kafka_protocol::records::Record> {
    let mut header = Header::parse(batch).unwrap();
    assert!(header.crc_matches([batch]));
    let (head, payload) = batch.split_at(HEADER_LEN);
    let join = |plain: &[u8]| [head, plain].concat();
    let mut batch = compression::with_decompressed(header.compression().unwrap(), payload, usize::MAX, join).unwrap();
    header.set_compression(Compression::None);
    header.seal(&mut batch);
    RecordBatchDecoder::decode(&mut &batch[..]).unwrap().records
}

/// A key, a value, a time and a header's value.
type Sent = (Option<Vec<u8>>, Option<Vec<u8>>, i64, Option<Vec<u8>>);

fn sent_records() -> impl Strategy<Value = Vec<Sent>> {
    let bytes = |max| option::of(vec(0..4_u8, 0..max));
    vec((bytes(8), bytes(150), NOW - HOUR..NOW + HOUR, bytes(4)), 1..6)
}

fn build(records: &[Sent], codec: Compression) -> BatchBuilder {
    records.iter().fold(BatchBuilder::new().compression(codec), |batch, (key, value, time, header)| {
        batch.full_record(key.as_deref(), value.as_deref(), *time, &[("h", header.as_deref())])
    })
}

fn configs() -> impl Strategy<Value = TopicConfig> {
    (option::of(select(&CODECS[..])), any::<bool>()).prop_map(|(compression, log_append_time)| TopicConfig {
        compression,
        log_append_time,
        ..Default::default()
    })
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![select(&[0, 1, 0x7f, 0x80, 0xff][..]), any::<u8>()]), 1..4)
}

fn apply(damage: &[(Index, u8)], bytes: &mut [u8]) {
    damage.iter().for_each(|(at, byte)| *at.get_mut(bytes) = *byte);
}

/// Whatever is accepted must be fit to store: true to its header, searchable, and accepted again as it is.
fn assert_refused_or_sound(batch: &Bytes, config: &TopicConfig) {
    let Ok(Checked { bytes, header, .. }) = verdict(batch, config) else { return };
    assert_eq!(Header::parse(&bytes), Some(header));
    assert!(header.crc_matches([&bytes[..]]));
    if header.max_timestamp >= 0 {
        assert_eq!(
            first_at_or_after(&bytes, Offset(0), header.max_timestamp).unwrap().unwrap().1,
            header.max_timestamp
        );
    }
    if !config.log_append_time {
        assert_eq!(verdict(&bytes, config).unwrap().bytes.as_ptr(), bytes.as_ptr());
    }
}

proptest! {
    #[test]
    fn records_survive_every_codec_and_rewrite(
        sent in sent_records(),
        codec in select(&CODECS[..]),
        config in configs(),
    ) {
        let batch = build(&sent, codec).producer(7, 1, 5).transactional().build();
        let Checked { bytes, header, log_append_time } = verdict(&batch, &config).unwrap();

        let stored_codec = config.compression.unwrap_or(codec);
        prop_assert_eq!(Header::parse(&bytes), Some(header));
        prop_assert_eq!(header.compression(), Some(stored_codec));
        prop_assert_eq!((header.producer_id, header.base_sequence, header.is_transactional()), (7, 5, true));
        prop_assert_eq!(log_append_time, config.log_append_time.then_some(NOW));
        prop_assert_eq!(header.is_log_append_time(), config.log_append_time);
        prop_assert_eq!(Some(header.max_timestamp), log_append_time.or(sent.iter().map(|record| record.2).max()));
        prop_assert_eq!(bytes.as_ptr() == batch.as_ptr(), stored_codec == codec && !config.log_append_time);

        let stored = decode(&bytes);
        prop_assert_eq!(stored.len(), sent.len());
        for (stored, (key, value, time, header)) in stored.iter().zip(&sent) {
            prop_assert_eq!((stored.key.as_deref(), stored.value.as_deref()), (key.as_deref(), value.as_deref()));
            prop_assert_eq!(stored.headers[0].as_deref(), header.as_deref());
            prop_assert!(config.log_append_time || stored.timestamp == *time);
        }
    }

    #[test]
    fn damage_at_any_layer_is_refused_or_harmless(
        sent in sent_records(),
        codec in select(&CODECS[..]),
        config in configs(),
        damage in damage(),
    ) {
        let builder = build(&sent, codec);
        assert_refused_or_sound(&builder.clone().edit_records(|records| apply(&damage, records)).build(), &config);

        let batch = builder.build();
        for reach in [HEADER_LEN, batch.len()] {
            let mut batch = batch.to_vec();
            apply(&damage, &mut batch[..reach]);
            if Header::parse(&batch).is_some() {
                assert_refused_or_sound(&with_header(&batch, |_| {}), &config);
            }
            assert_refused_or_sound(&batch.into(), &config);
        }
    }

    #[test]
    fn a_budget_delays_a_verdict_and_never_changes_it(
        sent in sent_records(),
        codec in select(&CODECS[..]),
        config in configs(),
        budget in 0..6000_usize,
    ) {
        let batch = build(&sent, codec).build();
        let mut left = usize::MAX;
        validate(&batch, &config, 9, NOW, usize::MAX, &mut left);
        let cost = usize::MAX - left;

        left = budget;
        match validate(&batch, &config, 9, NOW, usize::MAX, &mut left) {
            Verdict::Accepted(_) => prop_assert_eq!(left + cost, budget),
            Verdict::TooSlow => prop_assert!(cost > budget),
            Verdict::Refused(refusal) => prop_assert!(false, "{refusal:?}"),
        }
    }
}

#[test]
fn each_bad_batch_gets_its_error_code() {
    use ErrorCode::{CorruptMessage, InvalidRecord};

    let config = TopicConfig::default();
    for codec in CODECS {
        let builder = at_times(&[NOW, NOW]).compression(codec);
        let good = builder.clone().build();
        let header = |edit: fn(&mut Header)| with_header(&good, edit);
        let records = |edit: fn(&mut Vec<u8>)| builder.clone().edit_records(edit).build();
        let byte = |at: usize, value: u8| Bytes::from([&good[..at], &[value], &good[at + 1..]].concat());
        let cases = [
            ("checksum", byte(30, !good[30]), CorruptMessage),
            ("unknown magic", byte(MAGIC_AT, 3), CorruptMessage),
            ("negative length", byte(8, 0xff), CorruptMessage),
            ("length inside the header", byte(11, 20), CorruptMessage),
            ("old magic", byte(MAGIC_AT, 1), InvalidRecord),
            ("two batches", good.repeat(2).into(), InvalidRecord),
            ("stray byte", [&good[..], &[0]].concat().into(), InvalidRecord),
            ("no records", BatchBuilder::new().compression(codec).build(), InvalidRecord),
            ("base offset", header(|h| h.base_offset = Offset(1)), InvalidRecord),
            ("count against delta", header(|h| h.last_offset_delta = i32::MAX), InvalidRecord),
            ("count too low", header(|h| (h.count, h.last_offset_delta) = (1, 0)), InvalidRecord),
            ("count too high", header(|h| (h.count, h.last_offset_delta) = (i32::MAX, i32::MAX - 1)), InvalidRecord),
            ("control", header(|h| h.attributes |= CONTROL), InvalidRecord),
            ("unknown codec", header(|h| h.attributes = 5), InvalidRecord),
            ("wrong codec", header(|h| h.attributes = (h.attributes + 1) % 5), InvalidRecord),
            ("no sequence", header(|h| h.producer_id = 0), InvalidRecord),
            ("offset delta", records(|records| records[3] = 2), InvalidRecord),
            ("byte after the records", records(|records| records.push(0)), InvalidRecord),
        ];
        for (name, batch, expected) in cases {
            assert_eq!(code(&batch, &config), Some(expected), "{name} in {codec:?}");
        }
        for len in 0..good.len() {
            assert_eq!(code(&good.slice(..len), &config), Some(InvalidRecord), "cut to {len}");
        }
    }
}

#[test]
fn zstd_needs_produce_version_seven() {
    let judge =
        |version| validate(&zeros(1, Compression::Zstd), &TopicConfig::default(), version, NOW, usize::MAX, &mut 9999);
    assert!(matches!(judge(6), Verdict::Refused(Refusal { code: ErrorCode::UnsupportedCompressionType, .. })));
    assert!(matches!(judge(7), Verdict::Accepted(_)));
}

#[test]
fn size_is_checked_as_sent_and_as_stored() {
    let batch = zeros(5000, Compression::Gzip);
    let mut config = TopicConfig { max_message_bytes: batch.len() - 1, ..Default::default() };
    assert_eq!(code(&batch, &config), Some(ErrorCode::MessageTooLarge));
    config.max_message_bytes += 1;
    assert_eq!(code(&batch, &config), None);
    config.compression = Some(Compression::None);
    assert_eq!(code(&batch, &config), Some(ErrorCode::MessageTooLarge));
}

#[test]
fn create_times_must_lie_in_the_window_or_be_absent() {
    let mut config = TopicConfig { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..Default::default() };
    assert_eq!(code(&at_times(&[NOW - 10, -1, NOW + 20]).build(), &config), None);

    let outside = at_times(&[NOW, NOW - 11, NOW + 21, i64::MIN, i64::MAX]).build();
    let refusal = verdict(&outside, &config).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::InvalidTimestamp);
    assert_eq!(refusal.record_errors.iter().map(|error| error.0).collect::<Vec<_>>(), [1, 2, 3, 4]);

    config.log_append_time = true;
    assert_eq!(code(&outside, &config), None);
}

#[test]
fn a_wrong_max_timestamp_is_put_right() {
    for codec in CODECS {
        let right = at_times(&[5, 9, 7]).compression(codec).build();
        for claimed in [-1, 10] {
            let wrong = with_header(&right, |header| header.max_timestamp = claimed);
            assert_eq!(verdict(&wrong, &TopicConfig::default()).unwrap().bytes, right);
        }
    }
}

#[test]
fn a_producer_cannot_choose_log_append_time() {
    let plain = at_times(&[NOW]).build();
    let marked = with_header(&plain, |header| header.attributes |= LOG_APPEND_TIME);
    assert_eq!(verdict(&marked, &TopicConfig::default()).unwrap().bytes, plain);
    let config = TopicConfig { log_append_time: true, ..Default::default() };
    assert_eq!(code(&marked, &config), Some(ErrorCode::InvalidTimestamp));
}

#[test]
fn a_compacted_topic_needs_keys_and_names_only_the_first_few_records() {
    let config = TopicConfig { compacted: true, ..Default::default() };
    assert_eq!(code(&BatchBuilder::new().record(Some(b""), b"v", NOW).build(), &config), None);
    let refusal = verdict(&at_times(&[NOW; 100]).build(), &config).unwrap_err();
    assert_eq!((refusal.code, refusal.record_errors.len()), (ErrorCode::InvalidRecord, MAX_RECORD_ERRORS));
}

#[test]
fn an_uncompressed_batch_needs_no_budget() {
    let verdict = validate(&zeros(100_000, Compression::None), &TopicConfig::default(), 9, NOW, usize::MAX, &mut 0);
    assert!(matches!(verdict, Verdict::Accepted(_)));
}

#[test]
fn a_bomb_is_too_slow_for_a_shard_and_then_too_large() {
    let (bomb, config) = (zeros(MAX_DECOMPRESSED_BYTES, Compression::Zstd), TopicConfig::default());
    assert!(matches!(validate(&bomb, &config, 9, NOW, usize::MAX, &mut (1 << 20)), Verdict::TooSlow));
    assert_eq!(code(&bomb, &config), Some(ErrorCode::MessageTooLarge));
    assert_eq!(code(&bomb, &TopicConfig { max_message_bytes: MAX_DECOMPRESSED_BYTES + 100, ..config }), None);
}
