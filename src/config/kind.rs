//! The types of values, and what each allows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Short,
    Int,
    Long,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Kind {
    Bool,
    /// `or` is a value outside the range that has a meaning of its own.
    Whole {
        width: Width,
        min: i64,
        max: i64,
        or: Option<i64>,
    },
    Double {
        min: f64,
        max: f64,
    },
    #[default]
    Text,
    Class,
    Secret,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    Replicas,
}

impl Kind {
    /// The one spelling of `text` that is kept and shown, if the value is allowed.
    pub fn canonical(self, text: &str) -> Option<String> {
        let text = text.trim();
        match self {
            Self::Bool => text.to_ascii_lowercase().parse::<bool>().ok().map(|flag| flag.to_string()),
            Self::Whole { min, max, or, .. } => {
                text.parse().ok().filter(|&n| (min..=max).contains(&n) || or == Some(n)).map(|n| n.to_string())
            }
            Self::Double { min, max } => {
                text.parse::<f64>().ok().filter(|n| (min..=max).contains(n)).map(|n| format!("{n:?}"))
            }
            Self::Text | Self::Class | Self::Secret => Some(text.to_owned()),
            Self::OneOf(words) => choose(words, text).map(str::to_owned),
            Self::List => Some(items(text).collect::<Vec<_>>().join(",")),
            Self::ListOf(words) => {
                Some(items(text).map(|item| choose(words, item)).collect::<Option<Vec<_>>>()?.join(","))
            }
            Self::Replicas => Self::List.canonical(text).filter(|list| list == "*" || items(list).all(is_replica)),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_) | Self::Replicas)
    }

    /// Completes "must be".
    pub fn allowed(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Whole { min: i64::MIN, .. } => "a whole number of up to 64 bits".into(),
            Self::Whole { min, max, or, .. } => {
                let or = or.map(|n| format!("{n} or ")).unwrap_or_default();
                match max {
                    i64::MAX => format!("{or}a whole number from {min} to 2^63-1"),
                    _ => format!("{or}a whole number from {min} to {max}"),
                }
            }
            Self::Double { min: f64::MIN, .. } => "a number".into(),
            Self::Double { min, max } => format!("a number from {min} to {max}"),
            Self::Text | Self::Secret => "text".into(),
            Self::Class => "a class name".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::List => "a comma-separated list".into(),
            Self::ListOf(words) => format!("a comma-separated list of {}", words.join(", ")),
            Self::Replicas => "* or a comma-separated list of partition:broker".into(),
        }
    }

    /// Kafka's ConfigType.
    pub fn wire_code(self) -> i8 {
        match self {
            Self::Bool => 1,
            Self::Text | Self::OneOf(_) => 2,
            Self::Whole { width: Width::Int, .. } => 3,
            Self::Whole { width: Width::Short, .. } => 4,
            Self::Whole { width: Width::Long, .. } => 5,
            Self::Double { .. } => 6,
            Self::List | Self::ListOf(_) | Self::Replicas => 7,
            Self::Class => 8,
            Self::Secret => 9,
        }
    }
}

/// The items of a comma-separated list, less the empty ones that a stray comma leaves.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn choose(words: &[&'static str], text: &str) -> Option<&'static str> {
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(text))
}

fn is_replica(item: &str) -> bool {
    item.split_once(':').is_some_and(|(partition, broker)| [partition, broker].iter().all(|n| n.parse::<u32>().is_ok()))
}
