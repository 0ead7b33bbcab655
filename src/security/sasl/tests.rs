use std::sync::Arc;

use super::*;
use crate::security::scope;
use crate::security::scram::{Seeds, local_decoy};

const NOW_MS: i64 = 1_000_000;

fn jaas(options: &str) -> String {
    format!("{STOCK_PACKAGE}plain.PlainLoginModule required {options};")
}

fn session(max_session_ms: &str) -> Session {
    let users = jaas("user_ann=\"a\" user_bob=\"b\"");
    let settings = scope(&[("sasl.jaas.config", &users), ("connections.max.reauth.ms", max_session_ms)]);
    let enabled = Enabled::load(&["PLAIN", "SCRAM-SHA-512"].map(|name| (name.to_owned(), settings.clone())));
    Session::new(Arc::new(enabled.unwrap()))
}

/// Gives the lifetime of the session.
fn log_in(session: &mut Session, mechanism: &str, user: &str, password: &str) -> Result<Option<i64>, Refusal> {
    let seeds = Seeds::parse("SCRAM-SHA-512=[name=\"c,=d\",password=c]").unwrap();
    let settings = scope(&[("sasl.jaas.config", &jaas(&format!("username=\"{user}\" password=\"{password}\"")))]);
    let (mut attempt, mut message) = Login::load(mechanism, &settings).unwrap().begin().unwrap();
    session.choose(mechanism)?;
    loop {
        assert_eq!(session.user(), None);
        let reply = session.answer(message.as_bytes(), NOW_MS, |user, mechanism| {
            seeds.credential(user, mechanism).unwrap_or_else(|| local_decoy(user, mechanism))
        })?;
        match attempt.answer(&reply.bytes).unwrap() {
            Some(next) => message = next,
            None => return Ok(reply.lifetime_ms),
        }
    }
}

#[test]
fn the_right_password_names_the_user_and_every_wrong_one_fails_alike() {
    for (mechanism, user, password) in [("PLAIN", "ann", "a"), ("SCRAM-SHA-512", "c,=d", "c")] {
        let mut right = session("0");
        assert_eq!(log_in(&mut right, mechanism, user, password), Ok(None));
        assert_eq!((right.user(), right.ends_ms()), (Some(user), None));
        for (user, password) in [(user, "b"), ("nobody", password)] {
            let mut wrong = session("0");
            let refusal = log_in(&mut wrong, mechanism, user, password).unwrap_err();
            assert!(matches!(refusal, Refusal::Failed(_, Failure::BadCredentials)), "{refusal}");
            assert_eq!(wrong.choose(mechanism), Err(Refusal::OutOfTurn));
            assert_eq!(wrong.user(), None);
        }
    }
}

#[test]
fn plain_takes_exactly_three_fields_and_one_identity() {
    let check = |message: &[u8]| {
        let mut session = session("0");
        session.choose("PLAIN").unwrap();
        session.answer(message, NOW_MS, local_decoy).err()
    };
    assert_eq!(check(b"ann\0ann\0a"), None);
    assert_eq!(check(b"bob\0ann\0a"), Some(Refusal::Failed(Mechanism::Plain, Failure::OtherIdentity)));
    for message in [&b""[..], b"ann\0a", b"\0ann\0a\0", b"\0ann\0", b"\0ann\0\xff"] {
        assert_eq!(check(message), Some(Refusal::Failed(Mechanism::Plain, Failure::Malformed)), "{message:?}");
    }
}

#[test]
fn nothing_is_taken_out_of_turn() {
    assert_eq!(session("0").answer(b"\0ann\0a", NOW_MS, local_decoy), Err(Refusal::OutOfTurn));
    assert_eq!(session("0").choose("GSSAPI"), Err(Refusal::UnsupportedMechanism));
    let mut twice = session("0");
    assert_eq!((twice.choose("PLAIN"), twice.choose("PLAIN")), (Ok(()), Err(Refusal::OutOfTurn)));
}

#[test]
fn a_session_is_renewed_only_by_the_same_user_and_mechanism() {
    for (mechanism, user, password, expected) in [
        ("PLAIN", "ann", "a", Ok(Some(500))),
        ("PLAIN", "bob", "b", Err(Refusal::Changed)),
        ("SCRAM-SHA-512", "c,=d", "c", Err(Refusal::Changed)),
    ] {
        let mut session = session("500");
        assert_eq!(log_in(&mut session, "PLAIN", "ann", "a"), Ok(Some(500)));
        assert_eq!(session.ends_ms(), Some(NOW_MS + 500));
        assert_eq!(log_in(&mut session, mechanism, user, password), expected);
        assert_eq!(session.user(), expected.ok().map(|_| "ann"));
    }
}

#[test]
fn settings_that_ask_for_java_code_or_for_no_check_are_refused() {
    for (mechanism, settings, expected) in [
        ("GSSAPI", &[][..], "must be PLAIN"),
        ("PLAIN", &[], "no users"),
        ("PLAIN", &[("sasl.jaas.config", "my.Module required user_a=b;")], "login module"),
        ("SCRAM-SHA-256", &[("sasl.server.callback.handler.class", "my.Handler")], "Java plug-in"),
        ("OAUTHBEARER", &[], "jwks.endpoint.url"),
    ] {
        let error = format!("{:#}", Enabled::load(&[(mechanism.into(), scope(settings))]).err().unwrap());
        assert!(error.contains(expected), "{error}");
    }
}
