//! Authentication: both sides of each SASL mechanism, the settings that hold users, and certificates' subjects.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;
use x509_parser::prelude::{FromDer, X509Name};

use super::{Case, NOW_MS, behind, from_pieces, pieces};
use crate::security::jaas::Jaas;
use crate::security::oauth::keys;
use crate::security::sasl::{ClientSession, Enabled, Login, Session};
use crate::security::scope;
use crate::security::scram::{Client, Credential, Mechanism, Seeds, Server, local_decoy};
use crate::security::tls::mapping::Rules;
use crate::security::tls::names;
use crate::types::codec::Codec;

const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"];
const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required /* a */ user_ann=\"pw\" // b\n\
                    username=ann password='p\\w';";
const USERS: &str = "SCRAM-SHA-256=[name=\"a,b\",salt=c2FsdA==,iterations=4096,\
                     saltedpassword=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=]";
const RULES: &str = r"RULE:^CN=(?<n>.*?),O=a\/b$/$1@${n}/L, DEFAULT";
/// O=a as a BMPString, and CN=*.b.c.
const SUBJECT: &[u8] = b"\x30\x1d\x31\x0b\x30\x09\x06\x03\x55\x04\x0a\x1e\x02\0a\
                         \x31\x0e\x30\x0c\x06\x03\x55\x04\x03\x0c\x05*.b.c";
const CLAIMS: &str = r#"{"sub":"ann","iss":"us","aud":["kafka"],"nbf":1,"exp":1.8e9}"#;
const SALT: &[u8] = b"salt";

pub(super) const CASES: &[Case] = &[
    Case { check: session, seeds: sessions },
    Case { check: scram_server, seeds: || vec![from_pieces(&EXCHANGE.from_client)] },
    Case { check: scram_client, seeds: || vec![from_pieces(&EXCHANGE.from_server)] },
    Case { check: signed_claims, seeds: || vec![CLAIMS.into()] },
    Case { check: client_session, seeds: client_sessions },
    Case { check: |json| keys::parse(json).ok().map(drop), seeds: || vec![key_set().into()] },
    Case { check: |input| Jaas::parse(text(input)?).ok().map(drop), seeds: || vec![JAAS.into()] },
    Case { check: |input| Seeds::parse(text(input)?).ok().map(drop), seeds: || vec![USERS.into()] },
    Case { check: mapping, seeds: || vec![format!("CN=Ann,O=a/b\n{RULES}").into()] },
    Case { check: subject, seeds: || vec![SUBJECT.into()] },
];

static ISSUER: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).expect("any 32 bytes are a seed"));

static ENABLED: LazyLock<Arc<Enabled>> = LazyLock::new(|| {
    let file = std::env::temp_dir().join(format!("bobbin-fuzz-{}.jwks", uuid::Uuid::new_v4()));
    std::fs::write(&file, key_set()).expect("a temporary file can be written");
    let for_tokens = scope(&[
        ("sasl.oauthbearer.jwks.endpoint.url", &format!("file:{}", file.display())),
        ("sasl.oauthbearer.expected.issuer", "us"),
        ("sasl.oauthbearer.expected.audience", "kafka"),
    ]);
    let settings = |name| if name == "OAUTHBEARER" { for_tokens.clone() } else { scope(&[("sasl.jaas.config", JAAS)]) };
    let enabled = Enabled::load(&MECHANISMS.map(|name| (name.to_owned(), settings(name))));
    std::fs::remove_file(file).expect("a temporary file can be removed");
    Arc::new(enabled.expect("the settings are valid"))
});

/// A whole SCRAM login, with fixed nonces.
struct Exchange {
    from_client: [String; 2],
    from_server: [String; 2],
}

static CREDENTIAL: LazyLock<Credential> = LazyLock::new(|| {
    Credential::from_salted_password(Mechanism::Sha256, &Mechanism::Sha256.salt_password(b"pw", SALT, 4096), SALT, 4096)
});

static EXCHANGE: LazyLock<Exchange> = LazyLock::new(|| {
    let (mut client, first) = new_client();
    let (server, challenge) = new_server(&first).expect("our own first message is well formed");
    let proof = client.answer(&challenge).ok().flatten().expect("our own challenge is well formed");
    let (_, signature) = server.finish(&proof).expect("the password is right");
    Exchange { from_client: [first, proof], from_server: [challenge, signature] }
});

fn text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok()
}

fn look_up(user: &str, mechanism: Mechanism) -> Credential {
    if user == "ann" && mechanism == Mechanism::Sha256 { CREDENTIAL.clone() } else { local_decoy(user, mechanism) }
}

fn new_client() -> (Client, String) {
    Client::begin(Mechanism::Sha256, "ann", "pw", "ours".into())
}

fn new_server(first: &str) -> Option<(Server, String)> {
    Server::begin(Mechanism::Sha256, first, "theirs", look_up).ok()
}

/// Each piece is a handshake, if it is one byte, or else a message. Nothing but the seeds' secrets may log in.
fn session(input: &[u8]) -> Option<()> {
    let (mut session, mut is_refused) = (Session::new(ENABLED.clone()), false);
    for piece in pieces(input) {
        is_refused |= match piece {
            &[choice] => session.choose(MECHANISMS.get(usize::from(choice) / 2).unwrap_or(&"GSSAPI")).is_err(),
            message => session.answer(message, NOW_MS, look_up).is_err(),
        };
        if let Some(user) = session.user() {
            assert!(user == "ann" && !is_refused, "{user:?} is logged in");
            let has_token = text(piece).is_some_and(|message| message.contains(&*SEED_TOKEN));
            assert!(piece.ends_with(b"\0ann\0pw") || has_token, "a login needed no secret");
        }
    }
    (!is_refused).then_some(())
}

fn sessions() -> Vec<Vec<u8>> {
    let (plain, scram) = ("\0ann\0pw", "n,a=a=2Cb,n=a=2Cb,r=nonce,x=y");
    let logins = [["\0", plain], ["\x02", &EXCHANGE.from_client[0]], ["\x04", scram], ["\x06", &bearer(&SEED_TOKEN)]];
    logins.map(from_pieces).into_iter().chain([from_pieces(["\0", plain, "\0", "ann\0ann\0pw"])]).collect()
}

/// The proof covers the whole exchange, so no other can pass.
fn scram_server(input: &[u8]) -> Option<()> {
    let mut messages = pieces(input).map(text);
    let (first, last) = (messages.next()??, messages.next()??);
    new_server(first)?.0.finish(last).ok()?;
    assert_eq!([first, last], EXCHANGE.from_client, "a changed exchange was accepted");
    Some(())
}

fn scram_client(input: &[u8]) -> Option<()> {
    let (mut messages, (mut client, _)) = (pieces(input).map(text), new_client());
    let (challenge, signature) = (messages.next()??, messages.next()??);
    client.answer(challenge).and_then(|_| client.answer(signature)).ok()?;
    assert!(challenge == EXCHANGE.from_server[0] && signature.starts_with(&EXCHANGE.from_server[1]));
    Some(())
}

static SEED_TOKEN: LazyLock<String> = LazyLock::new(|| token(CLAIMS.as_bytes()));

fn token(claims: &[u8]) -> String {
    let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let signed = format!("{}.{}", encode(br#"{"alg":"EdDSA","kid":"1"}"#), encode(claims));
    format!("{signed}.{}", encode(ISSUER.sign(signed.as_bytes()).as_ref()))
}

fn bearer(token: &str) -> String {
    format!("n,a=ann,\x01host=h\x01auth=Bearer {token}\x01\x01")
}

fn key_set() -> String {
    let public = BASE64_URL_SAFE_NO_PAD.encode(ISSUER.public_key());
    let ours = json!({"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": public});
    let rsa = json!({"kty": "RSA", "kid": "2", "alg": "RS256", "n": "AQAB", "e": "AQAB"});
    let curve = json!({"kty": "EC", "crv": "P-256", "use": "sig", "x": "AA", "y": "AA"});
    json!({"keys": [ours, rsa, curve]}).to_string()
}

/// Whatever an issuer may sign.
fn signed_claims(claims: &[u8]) -> Option<()> {
    let mut session = Session::new(ENABLED.clone());
    session.choose("OAUTHBEARER").expect("it is offered");
    session.answer(bearer(&token(claims)).as_bytes(), NOW_MS, look_up).ok()?;
    assert_eq!(session.user()?, "ann");
    assert!(session.ends_ms() > Some(NOW_MS), "an expired token was accepted");
    Some(())
}

/// The first byte picks a mechanism with a password, and the pieces are the server's frames.
fn client_session(input: &[u8]) -> Option<()> {
    let (&choice, frames) = input.split_first()?;
    let login = Login::load(MECHANISMS[usize::from(choice % 3)], &scope(&[("sasl.jaas.config", JAAS)]));
    let (mut session, _) = ClientSession::begin(Arc::new(login.expect("the settings are valid")));
    pieces(frames).try_for_each(|frame| session.answer(frame).ok().map(drop))
}

fn client_sessions() -> Vec<Vec<u8>> {
    let no_error = (0_i32, 0_i16);
    let handshake = (no_error, (1_u32, (1_i16, b'M'))).to_bytes();
    let welcome = ((no_error, -1_i16), (0_u32, 500_i64)).to_bytes();
    [behind(&[0], [from_pieces([&handshake, &welcome])]), behind(&[1], [from_pieces([&handshake])])].concat()
}

/// A subject on the first line, and then rules.
fn mapping(input: &[u8]) -> Option<()> {
    let (subject, rules) = text(input)?.split_once('\n')?;
    Rules::parse(rules).ok()?.user(subject).map(drop)
}

fn subject(der: &[u8]) -> Option<()> {
    let (_, name) = X509Name::from_der(der).ok()?;
    assert!(!names::rfc2253(&name).contains('\0'));
    names::is_common_name(&name, "a.b.c").then_some(())
}
