use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;

use super::Operation::*;
use super::Pattern::{Literal, Prefixed};
use super::Permission::{Allow, Deny};
use super::*;
use crate::config::AuthorizerConfig;
use crate::types::codec::Codec;

fn acl(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
    let (principal, host) = ("User:ann".into(), Host::new("*"));
    Acl { principal, kind: ResourceKind::Topic, pattern, name: name.into(), host, operation, permission }
}

fn all_of(list: &[Acl]) -> Acls {
    let mut acls = Acls::default();
    list.iter().for_each(|acl| acls.insert(acl));
    acls
}

fn subject(user: &str, host: &str, allows_without_acl: bool) -> Subject {
    let config = AuthorizerConfig { super_users: ["User:root".to_owned()].into(), allows_without_acl };
    Subject::new(Some(&config), user, host.parse().unwrap())
}

fn ann() -> Subject {
    subject("ann", "10.1.2.3", false)
}

fn allowed(subject: &Subject, list: &[Acl], topic: &str) -> Vec<Operation> {
    let operations = subject.operations(&all_of(list), Resource::Topic(topic));
    let on_topics = Operation::ALL.iter().copied().filter(|&it| ResourceKind::Topic.operations().has(it));
    on_topics.filter(|&it| operations.has(it)).collect()
}

#[test]
fn an_allowance_implies_describing_and_a_denial_implies_nothing() {
    let on_t = |permission, operation| acl(permission, operation, Literal, "t");
    for operation in [Read, Write, Delete, Alter] {
        assert_eq!(allowed(&ann(), &[on_t(Allow, operation)], "t"), [operation, Describe]);
        assert_eq!(allowed(&ann(), &[on_t(Allow, operation), on_t(Deny, operation)], "t"), [Describe]);
        assert_eq!(allowed(&ann(), &[on_t(Allow, operation), on_t(Deny, Describe)], "t"), [operation]);
    }
    assert_eq!(allowed(&ann(), &[on_t(Allow, Create)], "t"), [Create]);
    assert_eq!(allowed(&ann(), &[on_t(Allow, AlterConfigs)], "t"), [DescribeConfigs, AlterConfigs]);
    assert_eq!(allowed(&ann(), &[on_t(Allow, All)], "t").len(), 8);
    assert_eq!(allowed(&ann(), &[on_t(Allow, All), acl(Deny, All, Literal, "*")], "t"), []);
}

#[test]
fn the_default_holds_only_where_nobody_has_an_acl_and_super_users_need_none() {
    let (list, bob) = ([acl(Deny, Read, Prefixed, "a")], subject("bob", "::1", true));
    assert_eq!(allowed(&bob, &list, "ab"), []);
    assert_eq!(allowed(&bob, &list, "b").len(), 8);
    assert_eq!(allowed(&bob.before_loading(), &[], "b"), []);
    let nobody = [Acl { principal: "User:*".into(), ..acl(Deny, All, Literal, "*") }];
    assert_eq!(allowed(&subject("root", "::1", false).before_loading(), &nobody, "b").len(), 8);
}

#[test]
fn a_host_is_an_address_in_any_spelling_or_a_network() {
    for (host, peer, is_covered) in [
        ("10.1.2.3", "::ffff:10.1.2.3", true),
        ("10.1.2.3", "10.1.2.4", false),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("10.1.2.0/23", "10.1.3.9", true),
        ("10.1.2.0/24", "10.1.3.9", false),
        ("0.0.0.0/0", "::1", false),
        ("fd00::/8", "fd12::1", true),
        ("localhost", "127.0.0.1", false),
    ] {
        let list = [Acl { host: Host::new(host), ..acl(Allow, Create, Literal, "t") }];
        assert_eq!(allowed(&subject("ann", peer, false), &list, "t") == [Create], is_covered, "{host} {peer}");
    }
}

#[test]
fn a_producer_needs_some_name_that_no_denial_covers() {
    let may_produce = |list: &[Acl]| ann().may_produce(&all_of(list));
    let team = || acl(Allow, Write, Prefixed, "team");
    assert!(may_produce(&[team(), acl(Deny, Write, Literal, "team"), acl(Deny, All, Prefixed, "team.a")]));
    assert!(may_produce(&[acl(Allow, All, Literal, "*"), acl(Deny, Write, Prefixed, "*")]));
    assert!(!may_produce(&[team(), acl(Deny, Write, Prefixed, "t")]));
    assert!(!may_produce(&[team(), acl(Deny, All, Literal, "*")]));
    assert!(!may_produce(&[Acl { host: Host::new("10.9.9.9"), ..team() }, acl(Allow, Read, Literal, "t")]));
    assert!(subject("bob", "::1", true).may_produce(&all_of(&[team()])));
}

#[test]
fn a_filter_finds_a_name_exactly_or_all_that_apply_to_it() {
    let list = [(Literal, "*"), (Literal, "a"), (Literal, "ab"), (Prefixed, "a"), (Prefixed, "ab"), (Prefixed, "abc")];
    let acls = all_of(&list.map(|(pattern, name)| acl(Allow, Read, pattern, name)));
    let found = |filter: Filter| Vec::from_iter(acls.matching(&filter).map(|it| (it.pattern, it.name.to_string())));
    let named = |search| found(Filter { search, name: Some("ab".into()), ..Filter::default() });
    let those = |places: &[usize]| Vec::from_iter(places.iter().map(|&at| (list[at].0, list[at].1.to_owned())));
    assert_eq!(named(Search::Any), those(&[2, 4]));
    assert_eq!(named(Search::Exactly(Prefixed)), those(&[4]));
    assert_eq!(named(Search::Applying), those(&[0, 2, 3, 4]));
    assert_eq!(found(Filter { operation: Some(Describe), ..Filter::default() }), []);
    assert_eq!(found(Filter { principal: Some("User:*".into()), ..Filter::default() }), []);
    assert_eq!(found(Filter { kind: Some(ResourceKind::Group), ..Filter::default() }), []);
}

#[test]
fn a_malformed_acl_is_not_fit_to_be_stored() {
    let good = || acl(Allow, Read, Literal, "t");
    assert_eq!(good().check(), Ok(()));
    for bad in [
        Acl { name: "".into(), ..good() },
        Acl { name: "n".repeat(513).into(), ..good() },
        Acl { kind: ResourceKind::Cluster, ..good() },
        Acl { principal: "ann".into(), ..good() },
        Acl { host: Host::new("10.0.0.0/33"), ..good() },
    ] {
        assert!(bad.check().is_err(), "{bad}");
    }
}

/// Few letters, so that names often begin each other. Two of them share their first byte.
const NAME: &str = "[abéè*]{1,3}";

fn any_acl() -> impl Strategy<Value = Acl> {
    let who = (select(&["User:ann", "User:bob", "User:*", "Group:ann"][..]), select(&["*", "10.1.2.3", "::1"][..]));
    let what = (select(Permission::ALL), select(&[All, Read, Write][..]), select(Pattern::ALL), NAME);
    (who, what, select(&ResourceKind::ALL[..2])).prop_map(
        |((who, host), (permission, operation, pattern, name), kind)| Acl {
            principal: who.into(),
            host: Host::new(host),
            kind,
            ..acl(permission, operation, pattern, &name)
        },
    )
}

fn may_read_by_scanning(acls: &BTreeSet<Acl>, topic: &str, default: bool) -> bool {
    let applying = acls.iter().filter(|acl| acl.kind == ResourceKind::Topic).filter(|acl| match acl.pattern {
        Literal => [topic, "*"].contains(&&*acl.name),
        Prefixed => topic.starts_with(&*acl.name),
    });
    let own = applying.clone().filter(|acl| {
        ["User:ann", "User:*"].contains(&&*acl.principal) && acl.host.text() != "::1" && acl.operation != Write
    });
    let permissions = BTreeSet::from_iter(own.map(|acl| acl.permission));
    if applying.count() == 0 { default } else { permissions == [Allow].into() }
}

proptest! {
    #[test]
    fn the_index_decides_as_a_scan_does_through_any_changes(
        added in prop::collection::vec(any_acl(), 0..60),
        removed in 0..30_usize,
        topics in prop::collection::vec("[abéè*]{0,4}", 20),
        default: bool,
    ) {
        let (mut acls, mut kept) = (all_of(&added), BTreeSet::from_iter(added.iter().cloned()));
        for acl in added.iter().take(removed) {
            acls.remove(&Acl::from_bytes(&acl.to_bytes()).unwrap());
            kept.remove(acl);
        }
        prop_assert_eq!(&acls, &all_of(&Vec::from_iter(kept.iter().cloned())));
        prop_assert_eq!(acls.count(), kept.len());
        for topic in topics {
            let may_read = subject("ann", "10.1.2.3", default).operations(&acls, Resource::Topic(&topic)).has(Read);
            prop_assert_eq!(may_read, may_read_by_scanning(&kept, &topic, default), "{}", topic);
        }
    }
}
