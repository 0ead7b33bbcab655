//! Settings that stop start-up: running without what they ask for would be less safe than their author believes.

use crate::config::kind::Kind;
use crate::config::setting::{Setting, class, flag, list, of, text};

pub const PLUG_IN: &str = "a Java plug-in";
const PRINCIPAL_BUILDER: &str = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";

pub fn rows() -> Vec<Setting> {
    vec![
        of(Kind::Secret, "delegation.token.secret.key", None).refused("delegation tokens"),
        of(Kind::Secret, "delegation.token.master.key", None).refused("delegation tokens"),
        flag("remote.log.storage.system.enable", false).refused("tiered storage"),
        class("alter.config.policy.class.name", None).refused(PLUG_IN),
        class("client.quota.callback.class", None).refused(PLUG_IN),
        list("config.providers", "").refused(PLUG_IN),
        class("create.topic.policy.class.name", None).refused(PLUG_IN),
        class("group.streams.topology.description.plugin.class", None).refused(PLUG_IN),
        list("kafka.metrics.reporters", "").refused(PLUG_IN),
        list("metric.reporters", "org.apache.kafka.common.metrics.JmxReporter").refused(PLUG_IN),
        class("principal.builder.class", PRINCIPAL_BUILDER).refused(PLUG_IN),
        text("security.providers", None).refused(PLUG_IN),
    ]
}

/// Whether `key` is one of TLS or SASL, where a slip of the pen must not pass with a warning.
pub fn is_protective(key: &str) -> bool {
    // A listener's forms put its name, and perhaps a mechanism, first: listener.name.x.plain.sasl.jaas.config.
    let (skip, take) = if key.starts_with("listener.name.") { (3, 2) } else { (0, 1) };
    key.split('.').skip(skip).take(take).any(|word| word == "ssl" || word == "sasl")
}
