//! The layout of a message, in just enough detail to find its counts and lengths.

pub type Shape = &'static [Field];

/// Lengths and counts take their compact form, and structs end in tagged fields, in an API's flexible versions.
#[derive(Clone, Copy)]
pub enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Array(&'static Kind),
    Struct(Shape),
    /// A struct behind a byte that says whether it is there.
    Optional(&'static Kind),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    first: i16,
    last: i16,
}

impl Field {
    pub const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, tag: None, first: 0, last: i16::MAX }
    }

    pub const fn since(self, first: i16) -> Self {
        Self { first, ..self }
    }

    pub const fn until(self, last: i16) -> Self {
        Self { last, ..self }
    }

    /// List every tag that kafka-protocol knows: it decodes them in place, whatever size they declare.
    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        self.first <= version && version <= self.last
    }
}

/// A message's fields in their order on the wire, as `name: kind`, followed by any of `since`, `until` and `tagged` with
/// a number. A kind is a primitive, `[an array]`, `{ a struct }`, `({ an optional struct })` or another shape's name.
macro_rules! shape {
    (@ bool) => { shape!(@ i8) };
    (@ i8) => { $crate::protocol::guard::Kind::Fixed(1) };
    (@ i16) => { $crate::protocol::guard::Kind::Fixed(2) };
    (@ i32) => { $crate::protocol::guard::Kind::Fixed(4) };
    (@ i64) => { $crate::protocol::guard::Kind::Fixed(8) };
    (@ f64) => { shape!(@ i64) };
    (@ uuid) => { $crate::protocol::guard::Kind::Fixed(16) };
    (@ string) => { $crate::protocol::guard::Kind::Text };
    (@ bytes) => { $crate::protocol::guard::Kind::Blob };
    (@ [$item:tt]) => { $crate::protocol::guard::Kind::Array(&shape!(@ $item)) };
    (@ ($inner:tt)) => { $crate::protocol::guard::Kind::Optional(&shape!(@ $inner)) };
    (@ { $($fields:tt)* }) => { $crate::protocol::guard::Kind::Struct(shape!($($fields)*)) };
    (@ $shape:ident) => { $crate::protocol::guard::Kind::Struct($shape) };
    ($($name:ident: $kind:tt $($limit:ident $number:literal)*),* $(,)?) => {
        &[$($crate::protocol::guard::Field::new(stringify!($name), shape!(@ $kind))$(.$limit($number))*),*]
    };
}
pub(crate) use shape;
