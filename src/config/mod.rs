//! Settings, under Kafka's names. `table` declares them; `load` turns what was given into a `BrokerConfig`.

mod authorizer;
mod broker;
mod cleaner;
mod cluster;
mod common;
mod cordon;
mod describe;
mod dynamic;
mod edits;
mod environment;
mod group;
mod kind;
mod listeners;
mod load;
mod machine;
mod properties;
#[cfg(test)]
mod reference;
mod report;
mod resources;
mod security;
mod security_scope;
mod setting;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod transaction;
pub mod units;
mod values;
mod voters;

pub use authorizer::AuthorizerConfig;
pub use broker::BrokerConfig;
pub use cleaner::CleanerConfig;
pub use cluster::ClusterConfig;
pub use common::{CommonSettings, safest};
pub use cordon::{CORDONED, cordoned_paths, cordons_all};
pub use describe::{Described, Synonym};
pub use dynamic::LiveConfig;
pub use edits::Edit;
pub use environment::Environment;
pub use group::GroupConfig;
pub use listeners::Listener;
#[cfg(any(test, fuzzing))]
pub use load::SettingsFile;
pub use load::{Loaded, load, read as read_file, resolve};
pub use machine::Machine;
pub use properties::{NOT_TEXT, decode as decode_text, parse as parse_properties};
pub use report::Report;
pub use resources::as_ranges;
pub use security::{LinkSecurity, ListenerSecurity, SecurityConfig};
pub use security_scope::{Protocol, Scope};
pub use topic::{Compression, TopicConfig};
pub use transaction::TransactionConfig;
pub use voters::{Address, VoterAddress};
