use super::fixture::*;
use crate::security::scram::Mechanism::{Sha256, Sha512};
use crate::security::scram::{Credential, Mechanism, Seeds};

fn credential(salt: &[u8], iterations: i32) -> Option<Credential> {
    Some(Credential::from_salted_password(Sha256, &[7; 32], salt, iterations))
}

fn change(user: &str, mechanism: Mechanism, credential: Option<Credential>) -> Command {
    Command::SetCredential(CredentialChange { user: user.into(), mechanism, credential })
}

#[test]
fn a_credential_is_checked_stored_and_deleted_for_one_mechanism() {
    let mut c = Cluster::of(0);
    for (user, salt, iterations) in [("", "s", 4096), ("a", "", 4096), ("a", "s", 4095), ("a", "s", 16385)] {
        let refused = c.run(change(user, Sha256, credential(salt.as_bytes(), iterations)));
        assert_eq!(refused, Err(ErrorCode::UnacceptableCredential));
    }
    c.ok(change("a", Sha256, credential(b"s", 4096)));
    assert_eq!(c.image.credential("a", Sha256), credential(b"s", 4096));
    assert_eq!(c.run(change("a", Sha512, None)), Err(ErrorCode::ResourceNotFound));
    c.ok(change("a", Sha256, None));
    assert!(c.image.users.credentials.is_empty());
}

#[test]
fn a_seed_neither_revives_a_user_nor_replaces_a_password_even_after_a_snapshot() {
    let text = ["a", "b"].map(|name| format!("SCRAM-SHA-256=[name={name},password=p]")).join(",");
    let seeds = Seeds::parse(&text).unwrap();
    let mut c = Cluster::of(0);
    c.ok(change("b", Sha256, credential(b"own", 4096)));
    c.ok(Command::SeedUsers((&seeds).into()));
    assert_eq!(c.image.credential("a", Sha256), seeds.credential("a", Sha256));
    c.ok(change("a", Sha256, None));

    c.image = c.snapshot();
    c.ok(Command::SeedUsers((&seeds).into()));
    assert_eq!(c.image.credential("a", Sha256), None);
    assert_eq!(c.image.credential("b", Sha256), credential(b"own", 4096));
}
