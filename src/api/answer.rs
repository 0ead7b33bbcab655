//! What all responses have in common, each in its own place: a throttle time, and error codes.

use kafka_protocol::protocol::{Encodable, HeaderVersion};

pub trait Answer: Encodable + HeaderVersion {
    fn set_throttle(&mut self, _ms: i32) {}

    /// 0 if it has none.
    fn first_error(&self) -> i16;
}

/// A path leads through lists to an error code.
macro_rules! codes {
    ($value:ident, $code:ident) => { std::iter::once($value.$code) };
    ($value:ident, $list:ident . $($rest:ident).+) => { $value.$list.iter().flat_map(|item| $crate::api::answer::codes!(item, $($rest).+)) };
}

/// Names a response's throttle time, if it has one, and the paths to its error codes.
macro_rules! impl_answer {
    ($response:ident, $(throttle: $throttle:ident,)? errors: $($($path:ident).+),+) => {
        impl $crate::api::answer::Answer for $response {
            $(fn set_throttle(&mut self, ms: i32) {
                self.$throttle = ms;
            })?

            fn first_error(&self) -> i16 {
                let codes = std::iter::empty()$(.chain($crate::api::answer::codes!(self, $($path).+)))+;
                codes.into_iter().find(|&code| code != 0).unwrap_or(0)
            }
        }
    };
}

pub(super) use {codes, impl_answer};
