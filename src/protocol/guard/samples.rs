//! Random messages that are derived from a shape. kafka-protocol decodes each and encodes it again, so a shape that
//! differs from its view of the message fails here.

use std::any::type_name;

use fastrand::Rng;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use super::{Field, Kind, Shape};
use crate::protocol::varint;

/// Beyond any tag that Kafka has given out.
const TAGS_TRIED: u32 = 12;

pub struct Sample {
    pub api: ApiKey,
    pub version: i16,
    pub frame: Vec<u8>,
    pub body_start: usize,
    /// Decodes a body of this API, and leaves the input after it.
    pub decode: fn(&mut &[u8], i16) -> anyhow::Result<()>,
}

/// One in each version that kafka-protocol knows.
pub fn requests<R: Request>(shape: Shape, seed: u64) -> Vec<Sample> {
    let mut rng = Rng::with_seed(seed ^ R::KEY as u64);
    let sample = |version| {
        let (mut frame, header_version) = (Vec::new(), R::header_version(version));
        let mut header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        header.client_id = rng.bool().then(|| text(&mut rng).into());
        header.unknown_tagged_fields.extend(rng.bool().then(|| (rng.i32(0..300), text(&mut rng).into())));
        header.encode(&mut frame, header_version).unwrap();
        let body_start = frame.len();
        frame.extend(body::<R>(shape, version, header_version >= 2, &mut rng));
        let decode = |body: &mut &[u8], version| R::decode(body, version).map(drop);
        Sample { api: R::KEY.try_into().unwrap(), version, frame, body_start, decode }
    };
    (R::VERSIONS.min..=R::VERSIONS.max).map(sample).collect()
}

/// As kafka-protocol encodes it. Panics if `shape` is not that of `M`.
fn body<M: Decodable + Encodable>(shape: Shape, version: i16, is_flexible: bool, rng: &mut Rng) -> Vec<u8> {
    let (seed, name) = (rng.u64(..), type_name::<M>());
    let write = |null| {
        let (rng, out, nullable) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        let mut writer = Writer { rng, version, is_flexible, null, is_tagged: false, out, nullable };
        writer.fields(shape);
        writer
    };
    let recode = |mut bytes: &[u8]| {
        let mut encoded = Vec::new();
        M::decode(&mut bytes, version)?.encode(&mut encoded, version)?;
        assert!(bytes.is_empty(), "{name} {version} is shorter than its shape");
        anyhow::Ok(encoded)
    };
    let Writer { out, nullable, .. } = write(None);
    let full = recode(&out).unwrap_or_else(|error| panic!("{name} {version} is not of its shape: {error}"));
    assert_eq!(full.len(), out.len(), "{name} {version} is not of its shape");
    // Only the decoder knows which fields may be null.
    rng.choice(nullable).and_then(|null| recode(&write(Some(null)).out).ok()).filter(|_| rng.bool()).unwrap_or(full)
}

/// Sometimes too long for a one-byte length.
fn text(rng: &mut Rng) -> String {
    "x".repeat(rng.choice([0, 1, 2, 3, 5, 130]).unwrap())
}

struct Writer {
    rng: Rng,
    version: i16,
    is_flexible: bool,
    /// The name of the fields to write as null.
    null: Option<&'static str>,
    is_tagged: bool,
    out: Vec<u8>,
    /// The names of those that had a length.
    nullable: Vec<&'static str>,
}

impl Writer {
    fn fields(&mut self, shape: Shape) {
        let version = self.version;
        for field in shape.iter().filter(|field| field.tag.is_none() && field.is_in(version)) {
            self.value(field.name, &field.kind);
        }
        if !self.is_flexible {
            return;
        }
        // The decoder would misread a tag that it knows and the shape lacks.
        let tagged = |tag| shape.iter().find(|field| field.tag == Some(tag));
        let mut tags = Vec::from_iter((0..TAGS_TRIED).chain([300]).map(|tag| (tag, tagged(tag))));
        tags.retain(|(_, field)| field.map_or(self.rng.u8(..12) == 0, |it| it.is_in(version) && self.rng.u8(..4) > 0));
        varint::put_unsigned(&mut self.out, tags.len() as u64);
        for (tag, field) in tags {
            let before = std::mem::take(&mut self.out);
            let was_tagged = std::mem::replace(&mut self.is_tagged, true);
            match field {
                Some(Field { name, kind, .. }) => self.value(name, kind),
                None => self.out.extend(text(&mut self.rng).bytes()),
            }
            self.is_tagged = was_tagged;
            let content = std::mem::replace(&mut self.out, before);
            varint::put_unsigned(&mut self.out, tag.into());
            varint::put_unsigned(&mut self.out, content.len() as u64);
            self.out.extend(content);
        }
    }

    fn value(&mut self, name: &'static str, kind: &Kind) {
        match *kind {
            Kind::Fixed(len) => self.out.extend((0..len).map(|_| self.rng.u8(1..))),
            Kind::Text | Kind::Blob => {
                let text = text(&mut self.rng);
                let len = self.length(name, text.len(), if matches!(kind, Kind::Text) { 2 } else { 4 });
                self.out.extend(text.bytes().take(len));
            }
            Kind::Array(item) => {
                // An empty one would be left out by the encoder, if it were all of a tagged field.
                let count = self.rng.usize(usize::from(self.is_tagged)..4);
                (0..self.length(name, count, 4)).for_each(|_| self.value("an item", item));
            }
            Kind::Struct(shape) => self.fields(shape),
            Kind::Optional(_) if self.rng.u8(..4) == 0 => self.out.push(0xff),
            Kind::Optional(inner) => {
                self.out.push(1);
                self.value(name, inner);
            }
        }
    }

    /// Gives the length that it wrote, which is 0 for a null.
    fn length(&mut self, name: &'static str, len: usize, width: usize) -> usize {
        self.nullable.push(name);
        let len = if self.null == Some(name) { -1 } else { len as i32 };
        match self.is_flexible {
            true => varint::put_unsigned(&mut self.out, (len + 1) as u64),
            false => self.out.extend(&len.to_be_bytes()[4 - width..]),
        }
        len.max(0) as usize
    }
}
