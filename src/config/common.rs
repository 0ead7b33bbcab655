//! Settings by which the controller and the brokers must act alike. Each node publishes those that its file has, and
//! the safest of the values holds on all.

use std::collections::BTreeMap;

use super::BrokerConfig;
use super::table::TABLE;

pub type CommonSettings = BTreeMap<String, String>;

const UNCLEAN: &str = "unclean.leader.election.enable";
pub(super) const OFFSETS_FACTOR: &str = "offsets.topic.replication.factor";
pub(super) const TRANSACTIONS_FACTOR: &str = "transaction.state.log.replication.factor";
const KEYS: [&str; 4] = ["min.insync.replicas", UNCLEAN, OFFSETS_FACTOR, TRANSACTIONS_FACTOR];

impl BrokerConfig {
    pub fn internal_factors(&self) -> [i16; 2] {
        [self.groups.topic_replication_factor, self.transactions.topic_replication_factor]
    }

    /// A node that leaves one out has no say in it.
    pub fn common_settings_in_file(&self) -> CommonSettings {
        KEYS.into_iter().filter_map(|key| Some((key.to_owned(), self.values.in_file(key)?.to_owned()))).collect()
    }
}

/// What is not allowed, as another version might have published, counts as unset.
pub fn safest<'a>(files: impl Iterator<Item = &'a CommonSettings> + Clone) -> CommonSettings {
    let safest_of = |key: &str| {
        let values = files.clone().filter_map(|file| TABLE.broker[key].check(file.get(key)?).ok());
        let safety =
            |value: &String| if key == UNCLEAN { (value == "false").into() } else { value.parse().unwrap_or(0_i64) };
        Some((key.to_owned(), values.max_by_key(safety)?))
    };
    KEYS.into_iter().filter_map(safest_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_number_wins_and_so_does_no_unclean_election() {
        let file = |min_isr: &str, unclean: &str| {
            CommonSettings::from([(KEYS[0].into(), min_isr.into()), (UNCLEAN.into(), unclean.into())])
        };
        let files = [file("9", "true"), file("10", "false"), file("many", "true"), CommonSettings::new()];
        assert_eq!(safest(files.iter()), file("10", "false"));
        assert_eq!(safest(files[2..].iter()), CommonSettings::from([(UNCLEAN.into(), "true".into())]));
    }
}
