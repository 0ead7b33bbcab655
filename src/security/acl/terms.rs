//! The words of an ACL. Each is stored and sent as the number that Kafka gives it.

use crate::types::ErrorCode;
use crate::types::codec::stored_variants;

/// The name of the one resource of its kind.
pub const CLUSTER_NAME: &str = "kafka-cluster";

pub trait Term: Copy + 'static {
    const ALL: &'static [Self];
    /// What to call it in a message.
    const NOUN: &'static str;

    fn code(self) -> i8;

    fn from_code(code: i8) -> Result<Self, String> {
        let found = Self::ALL.iter().copied().find(|term| term.code() == code);
        found.ok_or_else(|| format!("{code} is not a valid {}.", Self::NOUN))
    }
}

macro_rules! terms {
    ($($name:ident $noun:literal { $($code:literal => $variant:ident),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant = $code),+
        }
        stored_variants!($name { $($code => $variant),+ });

        impl Term for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];
            const NOUN: &'static str = $noun;

            fn code(self) -> i8 {
                self as i8
            }
        }
    )+};
}

terms! {
    ResourceKind "resource type" {
        2 => Topic, 3 => Group, 4 => Cluster, 5 => TransactionalId, 6 => DelegationToken, 7 => User,
    }
    Pattern "pattern type" { 3 => Literal, 4 => Prefixed }
    Permission "permission type" { 2 => Deny, 3 => Allow }
    Operation "operation" {
        2 => All, 3 => Read, 4 => Write, 5 => Create, 6 => Delete, 7 => Alter, 8 => Describe, 9 => ClusterAction,
        10 => DescribeConfigs, 11 => AlterConfigs, 12 => IdempotentWrite, 13 => CreateTokens, 14 => DescribeTokens,
        15 => TwoPhaseCommit,
    }
}

/// What a request touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Topic(name) => (ResourceKind::Topic, name),
            Self::Group(name) => (ResourceKind::Group, name),
            Self::TransactionalId(name) => (ResourceKind::TransactionalId, name),
            Self::Cluster => (ResourceKind::Cluster, CLUSTER_NAME),
        }
    }

    pub fn refusal(self) -> ErrorCode {
        match self {
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
        }
    }
}

impl ResourceKind {
    /// Those that have a meaning for it.
    pub fn operations(self) -> Operations {
        use Operation::*;
        Operations::of(match self {
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        })
    }
}

/// A set, with a bit for each code, as in Kafka's fields of authorized operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations(u16);

impl Operations {
    pub const EVERY: Self = Self(u16::MAX);

    fn of(operations: &[Operation]) -> Self {
        Self(operations.iter().fold(0, |bits, &operation| bits | 1 << operation as u16))
    }

    pub fn has(self, operation: Operation) -> bool {
        self.0 & 1 << operation as u16 != 0
    }

    pub fn bits_among(self, others: Self) -> i32 {
        (self.0 & others.0).into()
    }

    /// To be allowed to use a thing is to be allowed to see it.
    pub(super) fn allow(&mut self, operation: Operation) {
        use Operation::*;
        let implied = match operation {
            All => Self::EVERY,
            Read | Write | Delete | Alter => Self::of(&[operation, Describe]),
            AlterConfigs => Self::of(&[operation, DescribeConfigs]),
            _ => Self::of(&[operation]),
        };
        self.0 |= implied.0;
    }

    /// A denial implies no other.
    pub(super) fn deny(&mut self, operation: Operation) {
        self.0 |= if operation == Operation::All { Self::EVERY } else { Self::of(&[operation]) }.0;
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}
