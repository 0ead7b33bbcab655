//! Throttles, quotas and limits on connections.

use super::INT_MAX;
use crate::config::kind::Kind;
use crate::config::setting::{Setting, int, long, of, text};

pub fn rows() -> Vec<Setting> {
    [throttles(), clients()].concat()
}

fn throttles() -> Vec<Setting> {
    let rate = |name| long(name, i64::MAX, 0..).dynamic();
    let replicas = |name| of(Kind::Replicas, name, "").topic(name);
    vec![
        rate("leader.replication.throttled.rate")
            .means("Bytes a second that this broker sends, for throttled replicas, to followers that are catching up."),
        rate("follower.replication.throttled.rate")
            .means("Bytes a second that this broker takes in for throttled replicas that are catching up."),
        rate("replica.alter.log.dirs.io.max.bytes.per.second")
            .means("Bytes a second that this broker copies between its own log directories."),
        replicas("leader.replication.throttled.replicas")
            .means("The replicas that leader.replication.throttled.rate applies to while they lead."),
        replicas("follower.replication.throttled.replicas")
            .means("The replicas that follower.replication.throttled.rate applies to while they follow."),
    ]
}

fn clients() -> Vec<Setting> {
    vec![
        int("max.connections", INT_MAX, 0..).dynamic().means("The most client connections open at once."),
        int("max.connections.per.ip", INT_MAX, 0..).dynamic().means("The most client connections from one address."),
        text("max.connections.per.ip.overrides", "")
            .dynamic()
            .means("Other limits for some addresses, as in 10.0.0.7:200,[::1]:50. Only localhost may be named."),
        int("quota.window.size.seconds", 1, 1..).means("A new client may use this many seconds of its quota at once."),
        int("quota.window.num", 11, 1..).means("A client saves up unused quota for at most this many windows."),
    ]
}
