//! What all responses have in common, each in its own place: a throttle time, error codes and messages.

use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};

pub trait Answer: Encodable + HeaderVersion {
    fn set_throttle(&mut self, _ms: i32) {}

    /// 0 if it has none.
    fn first_error(&self) -> i16;

    /// One that has nothing but this error, if that is a whole answer.
    fn of_error(_code: i16, _message: Option<StrBytes>) -> Option<Self> {
        None
    }
}

/// A path leads through lists to an error code.
macro_rules! codes {
    ($value:ident, $code:ident) => { std::iter::once($value.$code) };
    ($value:ident, $list:ident . $($rest:ident).+) => { $value.$list.iter().flat_map(|item| $crate::api::answer::codes!(item, $($rest).+)) };
}

/// Names the paths to a response's error codes, and the `message` beside its own `error_code` if those two can refuse
/// a request. It has a `throttle_time_ms` unless it is `unthrottled`.
macro_rules! impl_answer {
    ($response:ident, $($rest:tt)+) => { impl_answer! { [throttle_time_ms] $response, $($rest)+ } };
    (unthrottled $($rest:tt)+) => { impl_answer! { [] $($rest)+ } };
    ([$($throttle:ident)?] $response:ident, $(message: $message:ident,)? errors: $($($path:ident).+),+) => {
        impl $crate::api::answer::Answer for $response {
            $(fn set_throttle(&mut self, ms: i32) {
                self.$throttle = ms;
            })?

            fn first_error(&self) -> i16 {
                let codes = std::iter::empty()$(.chain($crate::api::answer::codes!(self, $($path).+)))+;
                codes.into_iter().find(|&code| code != 0).unwrap_or(0)
            }

            $(fn of_error(code: i16, message: Option<StrBytes>) -> Option<Self> {
                let mut response = Self::default().with_error_code(code);
                response.$message = message;
                Some(response)
            })?
        }
    };
}

/// A response, or a part of one, with the error code and message of a `&Result<_, Rejection>`.
macro_rules! answer_for {
    ($answer:ty, $result:expr) => {{
        let (code, message) = $crate::api::convert::code_and_message($result);
        <$answer>::default().with_error_code(code).with_error_message(message)
    }};
}

pub(super) use {answer_for, codes, impl_answer};
