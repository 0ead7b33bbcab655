//! Checks a request's shape before it is decoded.
//!
//! kafka-protocol allocates for whatever count an array claims, so four bytes could abort the process. This walk
//! reads a request as the decoder will, and passes it only if everything that it claims is there.

mod mending;
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(test), allow(dead_code))]
pub mod samples;
mod shape;

use std::borrow::Cow;
use std::ops::Range;

use kafka_protocol::messages::ApiKey;

use self::mending::Mending;
pub(crate) use self::shape::shape;
pub use self::shape::{Field, Kind, Shape};
use super::varint;

/// The most array items and tagged fields in one request. An item decodes to little over 100 bytes at most.
pub const MAX_ITEMS: usize = 200_000;
/// Kafka's limit, which the compact encoding could otherwise pass.
pub const MAX_STRING_LEN: usize = i16::MAX as usize;

/// The decoder keeps an unknown tag in a map, whose smallest node is as large as this many items.
const ITEMS_PER_UNKNOWN_TAG: usize = 4;
/// The API key, the version and the correlation id.
pub const FIXED_HEADER_LEN: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error("the request ends inside {0}")]
    CutShort(&'static str),
    #[error("{0} has a negative or unreadable length")]
    BadLength(&'static str),
    #[error("{field} claims a length of {claimed} with {left} bytes left")]
    Overrun { field: &'static str, claimed: usize, left: usize },
    #[error("{0} is longer than {MAX_STRING_LEN} bytes")]
    StringTooLong(&'static str),
    #[error("too much of the request is not UTF-8, as at {0}")]
    NotText(&'static str),
    #[error("{0} takes the request past {MAX_ITEMS} array items and tagged fields")]
    TooManyItems(&'static str),
    #[error("the tagged field {0} does not fill the size that it declares")]
    TagSize(&'static str),
}

pub struct Measure {
    pub body: Range<usize>,
    /// As `MAX_ITEMS` counts them.
    pub items: usize,
    /// The body to decode instead, if one of its strings is not UTF-8.
    pub mended: Option<Vec<u8>>,
}

/// Checks a request's header and body, without the size prefix.
///
/// Bytes after the body are ignored, as they are by Kafka.
pub fn request(api: ApiKey, version: i16, shape: Shape, frame: &[u8]) -> Result<Measure, ShapeError> {
    // The client id is never compact.
    let mut walk =
        Walk { frame, rest: frame, version, flexible: false, items_left: MAX_ITEMS, mending: Mending::default() };
    walk.take("the header", FIXED_HEADER_LEN)?;
    walk.text("client_id")?;
    walk.flexible = api.request_header_version(version) >= 2;
    walk.fields(&[])?;
    let start = walk.position();
    walk.fields(shape)?;
    let body = start..walk.position();
    Ok(Measure { items: MAX_ITEMS - walk.items_left, mended: walk.mending.apply(frame, body.clone()), body })
}

/// `None` if the header has none.
pub fn client_id(frame: &[u8]) -> Option<Cow<'_, str>> {
    let (len, rest) = frame.get(FIXED_HEADER_LEN..)?.split_first_chunk()?;
    let id = String::from_utf8_lossy(rest.get(..usize::try_from(i16::from_be_bytes(*len)).ok()?)?);
    // Replacement characters may have made it too long to be stored or shown.
    Some(if id.len() > MAX_STRING_LEN { id[..id.floor_char_boundary(MAX_STRING_LEN)].to_owned().into() } else { id })
}

/// Recursion follows the shape, so no input can deepen it.
struct Walk<'a> {
    frame: &'a [u8],
    /// A part of `frame`.
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    items_left: usize,
    mending: Mending,
}

impl<'a> Walk<'a> {
    fn fields(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field.name, &field.kind)?;
            }
        }
        self.tagged_fields(fields)
    }

    #[inline(always)]
    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        if self.flexible {
            for _ in 0..self.varint("the tagged fields")? {
                self.tagged_field(fields)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, name: &'static str, kind: &Kind) -> Result<(), ShapeError> {
        let len = match *kind {
            Kind::Fixed(len) => len,
            Kind::Text => {
                let (start, text) = (self.position(), self.text(name)?);
                if text.is_ascii() || str::from_utf8(text).is_ok() {
                    return Ok(());
                }
                return self.mending.text(name, start..self.position(), text, self.flexible);
            }
            Kind::Blob => self.length::<4>(name)?,
            Kind::Array(item) => return self.array(name, item),
            Kind::Struct(fields) => return self.fields(fields),
            Kind::Optional(inner) => return self.optional(name, inner),
        };
        self.take(name, len).map(drop)
    }

    #[inline(always)]
    fn text(&mut self, name: &'static str) -> Result<&'a [u8], ShapeError> {
        match self.length::<2>(name)? {
            len @ ..=MAX_STRING_LEN => self.take(name, len),
            _ => Err(ShapeError::StringTooLong(name)),
        }
    }

    fn position(&self) -> usize {
        self.rest.as_ptr().addr() - self.frame.as_ptr().addr()
    }

    fn array(&mut self, name: &'static str, item: &Kind) -> Result<(), ShapeError> {
        let count = self.length::<4>(name)?;
        self.count_items(name, count)?;
        if let (Kind::Struct(fields), 2..) = (item, count)
            && let Some(len) = self.fixed_len(fields)
        {
            // The partitions of a fetch are such, and there may be thousands.
            return (0..count).try_for_each(|_| match self.rest.split_off(..len) {
                Some(_) => self.tagged_fields(fields),
                None => self.fields(fields),
            });
        }
        (0..count).try_for_each(|_| self.value(name, item))
    }

    /// What the untagged fields take, if that is always the same.
    fn fixed_len(&self, fields: &[Field]) -> Option<usize> {
        let present = fields.iter().filter(|field| field.tag.is_none() && field.is_in(self.version));
        present.map(|field| if let Kind::Fixed(len) = field.kind { Some(len) } else { None }).sum()
    }

    fn optional(&mut self, name: &'static str, inner: &Kind) -> Result<(), ShapeError> {
        if self.take(name, 1)? == [1] { self.value(name, inner) } else { Ok(()) }
    }

    fn tagged_field(&mut self, fields: &[Field]) -> Result<(), ShapeError> {
        const NAME: &str = "a tagged field";
        let tag = self.varint(NAME)?;
        let size = self.varint(NAME)?;
        let content = self.take(NAME, size as usize)?;
        let Some(field) = fields.iter().find(|field| field.tag == Some(tag) && field.is_in(self.version)) else {
            return self.count_items(NAME, ITEMS_PER_UNKNOWN_TAG);
        };
        self.count_items(field.name, 1)?;
        // The decoder ignores the size of a tag that it knows. Were the size wrong, it would go on from another
        // place than we do, and meet counts that we never saw.
        let after = std::mem::replace(&mut self.rest, content);
        self.value(field.name, &field.kind)?;
        let unread = std::mem::replace(&mut self.rest, after);
        if unread.is_empty() { Ok(()) } else { Err(ShapeError::TagSize(field.name)) }
    }

    /// A length or a count, `WIDTH` bytes wide unless it is compact. Null reads as 0.
    #[inline(always)]
    fn length<const WIDTH: usize>(&mut self, name: &'static str) -> Result<usize, ShapeError> {
        let claimed = if self.flexible {
            self.varint(name)?.saturating_sub(1) as usize
        } else {
            let bytes = self.take(name, WIDTH)?;
            match bytes[1..].iter().fold(i32::from(bytes[0] as i8), |high, &low| high << 8 | i32::from(low)) {
                -1 => 0,
                len => usize::try_from(len).map_err(|_| ShapeError::BadLength(name))?,
            }
        };
        // This holds for counts too, since every item takes at least a byte.
        let left = self.rest.len();
        if claimed <= left { Ok(claimed) } else { Err(ShapeError::Overrun { field: name, claimed, left }) }
    }

    #[inline(always)]
    fn varint(&mut self, name: &'static str) -> Result<u32, ShapeError> {
        let cause = if self.rest.is_empty() { ShapeError::CutShort(name) } else { ShapeError::BadLength(name) };
        varint::read_u32(&mut self.rest).ok_or(cause)
    }

    #[inline(always)]
    fn take(&mut self, name: &'static str, len: usize) -> Result<&'a [u8], ShapeError> {
        self.rest.split_off(..len).ok_or(ShapeError::CutShort(name))
    }

    fn count_items(&mut self, name: &'static str, count: usize) -> Result<(), ShapeError> {
        self.items_left = self.items_left.checked_sub(count).ok_or(ShapeError::TooManyItems(name))?;
        Ok(())
    }
}
