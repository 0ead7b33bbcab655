//! What must hold for every handler that is registered.

mod guard;

use kafka_protocol::protocol::{Encodable, Message};

use super::answer::Answer;
use super::handler::{Handler, Rule, Spec};
use super::{Call, Fatal, samples};
use crate::controller::Rejection;
use crate::protocol::guard::samples::requests;
use crate::types::ErrorCode;

#[test]
fn exactly_the_served_versions_pass() {
    let samples = samples(0);
    for (key, version) in (-1..100i16).flat_map(|key| (-1..30i16).map(move |version| (key, version))) {
        let head = [key.to_be_bytes(), version.to_be_bytes()].concat();
        let Some(spec) = Spec::find(key).filter(|spec| spec.versions.contains(&version)) else {
            let call = Call::parse([head, vec![0; 4]].concat().into());
            let is_answered = call.as_ref().is_ok_and(|call| call.api == super::ApiKey::ApiVersions);
            assert!(is_answered || matches!(call, Err(Fatal::NotServed { .. })), "{key} {version}");
            continue;
        };
        let sample = samples.iter().find(|it| (it.api, it.version) == (spec.api(), version.min(spec.newest_layout)));
        assert!(Call::parse([&head, &sample.unwrap().frame[4..]].concat().into()).is_ok(), "{key} {version}");
    }
}

#[test]
fn the_docs_state_each_rule() {
    fn check<H: Handler>() {
        let (page, api) = (include_str!("../../../docs/authorization.md"), Spec::of::<H>().api());
        let names_it = |row: &&str| {
            row.split('|').nth(1).is_some_and(|cell| cell.split([' ', ',']).any(|word| word == format!("{api:?}")))
        };
        let row = page.lines().find(names_it).unwrap_or_else(|| panic!("docs/authorization.md lacks {api:?}"));
        if let Rule::Cluster(operation) | Rule::ClusterEither(operation, _) = H::RULE {
            assert!(row.contains(&format!("| {operation:?} on the cluster")), "{api:?} needs {operation:?}: {row}");
        }
    }
    for_each_handler!(check);
}

#[test]
fn a_rule_on_the_cluster_comes_with_a_refusal_in_every_version() {
    fn check<H: Handler>() {
        let is_on_cluster = |rule| matches!(rule, Rule::Cluster(_) | Rule::ClusterEither(..));
        if is_on_cluster(H::RULE) || H::CONTROLLER_RULE.is_some_and(is_on_cluster) {
            for call in requests::<H>(H::SHAPE, 0).into_iter().flat_map(|it| Call::parse(it.frame.into())) {
                let refused = call.refuse::<H>(Rejection::new(ErrorCode::ClusterAuthorizationFailed, "No."));
                assert_eq!(refused.err().map(|it| it.to_string()), None, "{:?} {}", call.api, call.version);
            }
        }
    }
    for_each_handler!(check);
}

#[test]
fn a_throttle_time_can_be_set_in_every_version() {
    fn check<H: Handler>() {
        for version in H::Response::VERSIONS.min..=H::Response::VERSIONS.max {
            let mut response = H::Response::default();
            let encodes = |response: &H::Response| response.encode(&mut Vec::new(), version).is_ok();
            let did_encode = encodes(&response);
            response.set_throttle(7);
            assert_eq!(encodes(&response), did_encode, "{:?} {version}", Spec::of::<H>().api());
        }
    }
    for_each_handler!(check);
}
