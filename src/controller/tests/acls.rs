use super::fixture::*;
use crate::security::acl::{Acl, Filter, Host, Operation, Pattern, Permission, ResourceKind};

fn acl(name: &str) -> Acl {
    Acl {
        principal: "User:ann".into(),
        kind: ResourceKind::Topic,
        pattern: Pattern::Literal,
        name: name.into(),
        host: Host::new("*"),
        operation: Operation::Read,
        permission: Permission::Allow,
    }
}

fn add(c: &mut Cluster, acls: Vec<Acl>) -> Vec<Option<ErrorCode>> {
    c.each(Command::AddAcls(acls)).into_iter().map(Result::err).collect()
}

#[test]
fn an_acl_is_stored_once_and_survives_a_snapshot() {
    let mut c = Cluster::of(0);
    let verdicts = add(&mut c, ["a", "", "a", "b"].map(acl).into());
    assert_eq!((verdicts, c.records.len()), (vec![None, Some(ErrorCode::InvalidRequest), None, None], 2));
    assert_eq!((add(&mut c, vec![acl("a")]), c.records.len()), (vec![None], 0));
    let removed = c.ok(Command::RemoveAcls(Filter { name: Some("a".into()), ..Filter::default() }));
    assert_eq!(removed, Outcome::AclsRemoved(vec![acl("a")]));

    assert_eq!(Vec::from_iter(c.snapshot().acls.matching(&Filter::default())), [&acl("b")]);
}

#[test]
fn a_cluster_and_a_removal_are_bounded() {
    let mut c = Cluster::of(0);
    let of_group = |number: u32| Acl { kind: ResourceKind::Group, ..acl(&number.to_string()) };
    let verdicts = add(&mut c, (0..=100_000).map(of_group).collect());
    assert_eq!(verdicts[99_999..], [None, Some(ErrorCode::PolicyViolation)]);
    assert_eq!(c.run(Command::RemoveAcls(Filter::default())), Err(ErrorCode::PolicyViolation));
    assert_eq!(c.image.acls.count(), 100_000);
}
