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
    let Outcome::Verdicts(verdicts) = c.ok(Command::AddAcls(acls)) else { panic!("no verdicts") };
    verdicts.into_iter().map(|verdict| verdict.err().map(|rejection| rejection.code)).collect()
}

#[test]
fn an_acl_is_stored_once_and_survives_a_snapshot() {
    let mut c = Cluster::of(0);
    let verdicts = add(&mut c, ["a", "", "a", "b"].map(acl).into());
    assert_eq!((verdicts, c.records.len()), (vec![None, Some(ErrorCode::InvalidRequest), None, None], 2));
    assert_eq!((add(&mut c, vec![acl("a")]), c.records.len()), (vec![None], 0));
    let removed = c.ok(Command::RemoveAcls(Filter { name: Some("a".into()), ..Filter::default() }));
    assert_eq!(removed, Outcome::AclsRemoved(vec![acl("a")]));

    let mut restored = Image::default();
    restored.replay_checked(&Vec::from_bytes(&c.image.to_records().to_bytes()).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(restored.acls.matching(&Filter::default())), [&acl("b")]);
}

#[test]
fn a_cluster_and_a_removal_are_bounded() {
    let mut c = Cluster::of(0);
    let verdicts = add(
        &mut c,
        (0..=100_000).map(|number| Acl { kind: ResourceKind::Group, ..acl(&number.to_string()) }).collect(),
    );
    assert_eq!(verdicts[99_999..], [None, Some(ErrorCode::PolicyViolation)]);
    assert_eq!(c.run(Command::RemoveAcls(Filter::default())), Err(ErrorCode::PolicyViolation));
    assert_eq!(c.image.acls.count(), 100_000);
}
