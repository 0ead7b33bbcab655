//! What the file of every request needs.

pub(super) use std::ops::RangeInclusive;

pub(super) use kafka_protocol::protocol::StrBytes;

pub(super) use super::answer::{answer_for, impl_answer};
pub(super) use super::handler::{Handler, Rule};
pub(super) use super::{Access, Api, Call, Caller, Fatal};
pub(super) use crate::env::Env;
pub(super) use crate::protocol::guard::{Shape, shape};
pub(super) use crate::protocol::output::Output;
pub(super) use crate::security::acl::{Operation, Resource};
pub(super) use crate::types::ErrorCode;
