use super::*;
use crate::security::sasl::Failure;
use crate::types::codec::Codec;

// The example of RFC 7677, section 3.
const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_PROOF: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn begin(first: &str) -> Result<(Server, String), Failure> {
    let seeds = Seeds::parse(&format!("SCRAM-SHA-256=[name=user,password=pencil,salt=\"{SALT}\"]")).unwrap();
    Server::begin(Mechanism::Sha256, first, SERVER_NONCE, |user, mechanism| {
        seeds.credential(user, mechanism).unwrap_or_else(|| local_decoy(user, mechanism))
    })
}

fn client(user: &str, password: &str) -> (Client, String) {
    Client::begin(Mechanism::Sha256, user, password, CLIENT_NONCE.into())
}

#[test]
fn both_halves_follow_the_example_of_the_rfc() {
    let (mut client, first) = client("user", "pencil");
    assert_eq!(first, format!("n,,n=user,r={CLIENT_NONCE}"));
    let (server, challenge) = begin(&first).unwrap();
    assert_eq!(challenge, format!("r={CLIENT_NONCE}{SERVER_NONCE},s={SALT},i=4096"));
    let last = client.answer(&challenge).unwrap().unwrap();
    assert_eq!(last, format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}"));
    assert_eq!(server.finish(&last), Ok(("user".into(), SERVER_PROOF.into())));
    assert!(client.answer("v=AAAA").is_err());
    assert_eq!(client.answer(SERVER_PROOF).unwrap(), None);
}

#[test]
fn an_unknown_user_fails_where_and_as_a_wrong_password_does() {
    for (user, password) in [("user", "pen"), ("nobody", "pencil")] {
        let (mut client, first) = client(user, password);
        let (server, challenge) = begin(&first).unwrap();
        assert_eq!(challenge, begin(&first).unwrap().1);
        assert_eq!(server.finish(&client.answer(&challenge).unwrap().unwrap()), Err(Failure::BadCredentials));
    }
}

#[test]
fn malformed_messages_are_refused() {
    for first in ["", "n,,", "p=tls-unique,,n=user,r=a", "n,,n=us=er,r=a", "n,,n=user,r=", "n,,m=x,n=user,r=a"] {
        assert_eq!(begin(first).err(), Some(Failure::Malformed), "{first}");
    }
    assert_eq!(begin("n,,n=user,r=a,tokenauth=true").err(), Some(Failure::Malformed));
    assert_eq!(begin("n,a=admin,n=user,r=a").err(), Some(Failure::OtherIdentity));
    let nonce = format!("{CLIENT_NONCE}{SERVER_NONCE}");
    for last in [format!("c=biws,r=x,p={PROOF}"), format!("c=eSws,r={nonce},p={PROOF}"), format!("c=biws,r={nonce},p=")]
    {
        assert_eq!(begin(&client("user", "").1).unwrap().0.finish(&last), Err(Failure::Malformed), "{last}");
    }
}

#[test]
fn a_client_refuses_a_weak_or_replayed_challenge() {
    for challenge in [format!("r={CLIENT_NONCE}x,s={SALT},i=1"), format!("r=x{CLIENT_NONCE},s={SALT},i=4096")] {
        assert!(client("user", "pencil").0.answer(&challenge).is_err(), "{challenge}");
    }
}

#[test]
fn seeds_take_passwords_or_salted_ones_and_show_neither() {
    let salted = encode(&Mechanism::Sha512.salt_password(b"a,]b", b"salt", 8192));
    let text = format!(
        "SCRAM-SHA-512=[name=a,password=\"a,]b\",salt=c2FsdA==,iterations=8192], \
         SCRAM-SHA-512=[name=b,saltedpassword=\"{salted}\",salt=c2FsdA==,iterations=8192]"
    );
    let seeds = Seeds::parse(&text).unwrap();
    let credential = seeds.credential("a", Mechanism::Sha512).unwrap();
    assert_eq!(seeds.credential("b", Mechanism::Sha512).as_ref(), Some(&credential));
    assert_eq!(seeds.credential("a", Mechanism::Sha256), None);
    assert_eq!(format!("{credential:?}"), "Credential { iterations: 8192, .. }");
    assert_eq!(Credential::from_bytes(&credential.to_bytes()), Ok(credential));
    for fields in ["name=a,hunter2]", "name=a,hunter2=x]", "password=hunter2]", "name=a,password=hunter2,iterations=1]"]
    {
        let error = format!("{:#}", Seeds::parse(&format!("SCRAM-SHA-256=[{fields}")).unwrap_err());
        assert!(error.starts_with("entry 1") && !error.contains("hunter2"), "{error}");
    }
}
