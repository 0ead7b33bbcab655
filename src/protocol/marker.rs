//! The control batch that ends a transaction in one partition.

use super::batch::{CONTROL, HEADER_LEN, Header, TRANSACTIONAL};
use super::records::Record;
use super::validate::Checked;
use crate::types::LeaderEpoch;
use crate::types::codec::{Codec, stored_fields, stored_variants};

/// Of the key and of the value. Later versions only add fields.
const VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Abort,
    Commit,
}
stored_variants!(Outcome { 0 => Abort, 1 => Commit });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The leader epoch of the coordinator's partition, which fences its predecessors.
    pub coordinator_epoch: i32,
    pub outcome: Outcome,
    /// The producer's epoch was raised for this marker (KIP-890). A batch does not store this.
    pub is_v2: bool,
}
stored_fields!(Marker { producer_id, producer_epoch, coordinator_epoch, outcome, is_v2 });

impl Marker {
    pub fn batch(&self, now_ms: i64) -> Checked {
        let mut bytes = Vec::with_capacity(HEADER_LEN + 17);
        bytes.resize(HEADER_LEN, 0);
        // Zigzag doubles each length: 16 bytes of record, no attributes or deltas, 4 of key, 6 of value, no headers.
        bytes.extend([32, 0, 0, 0, 8]);
        (VERSION, if self.outcome == Outcome::Commit { COMMIT } else { ABORT }).put(&mut bytes);
        bytes.push(12);
        (VERSION, self.coordinator_epoch).put(&mut bytes);
        bytes.push(0);
        let mut header = Header {
            leader_epoch: LeaderEpoch(0),
            attributes: TRANSACTIONAL | CONTROL,
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
            ..Header::new(1, now_ms)
        };
        header.seal(&mut bytes);
        Checked { bytes: bytes.into(), header, log_append_time: None }
    }

    /// `None` for any other batch, and for one that is cut short.
    pub fn read(batch: &[u8]) -> Option<Self> {
        let header = Header::parse(batch).filter(|header| header.is_control() && header.count > 0)?;
        let record = Record::read(&mut batch.get(HEADER_LEN..header.len)?)?;
        let outcome = match <(i16, i16)>::get(&mut record.key?).ok()? {
            (VERSION.., ABORT) => Outcome::Abort,
            (VERSION.., COMMIT) => Outcome::Commit,
            _ => return None,
        };
        let (_version, coordinator_epoch) = <(i16, i32)>::get(&mut record.value?).ok()?;
        let Header { producer_id, producer_epoch, .. } = header;
        Some(Self { producer_id, producer_epoch, coordinator_epoch, outcome, is_v2: false })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::protocol::testing::BatchBuilder;

    const MARKER: Marker =
        Marker { producer_id: 7, producer_epoch: 3, coordinator_epoch: 258, outcome: Outcome::Commit, is_v2: false };

    #[test]
    fn a_marker_reads_the_same_here_and_in_kafka_protocol() {
        for (outcome, kind) in [(Outcome::Abort, 0), (Outcome::Commit, 1)] {
            let marker = Marker { outcome, ..MARKER };
            let batch = marker.batch(50).bytes;
            assert_eq!(Marker::read(&batch), Some(marker));
            let record = RecordBatchDecoder::decode(&mut &batch[..]).unwrap().records.pop().unwrap();
            assert!(record.control && record.transactional);
            assert_eq!((record.producer_id, record.producer_epoch, record.timestamp), (7, 3, 50));
            assert_eq!(record.key.unwrap()[..], [0, 0, 0, kind]);
            assert_eq!(record.value.unwrap()[..], [0, 0, 0, 0, 1, 2]);
        }
    }

    #[test]
    fn data_and_a_cut_marker_are_no_markers() {
        let data = BatchBuilder::new().record(Some(&[0, 0, 0, 1]), &[0; 6], 0).producer(7, 3, 0).transactional();
        assert_eq!(Marker::read(&data.build()), None);
        let batch = MARKER.batch(0).bytes;
        assert!((0..batch.len()).all(|len| Marker::read(&batch[..len]).is_none()));
    }
}
