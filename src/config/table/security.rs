//! TLS and SASL. Each of these may also be given for one listener, and for one mechanism of a listener.

use super::refused::PLUG_IN;
use super::{HOUR, KIB};
use crate::config::kind::Kind;
use crate::config::setting::{Reason, Setting, class, double, flag, int, list, long, of, short, text};

const STORE_TYPES: Kind = Kind::OneOf(&["JKS", "PKCS12", "PEM"]);
pub const PROTOCOLS: Kind = Kind::OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]);

pub fn rows() -> Vec<Setting> {
    [stores(), tls(), sasl(), oauth(), refused(), ignored()].concat()
}

fn secret(name: &'static str) -> Setting {
    of(Kind::Secret, name, None)
}

fn stores() -> Vec<Setting> {
    vec![
        of(STORE_TYPES, "ssl.keystore.type", "JKS")
            .means("The key store's format. JKS stands for PKCS12 or PEM, whichever the file holds."),
        text("ssl.keystore.location", None).means("The file of the private key and its certificates."),
        secret("ssl.keystore.password").means("The password of a PKCS12 key store."),
        secret("ssl.key.password").means("The password of an encrypted PKCS#8 key in PEM."),
        secret("ssl.keystore.key").means("The private key in PEM, in place of a file."),
        secret("ssl.keystore.certificate.chain").means("The certificates of ssl.keystore.key in PEM, its own first."),
        of(STORE_TYPES, "ssl.truststore.type", "JKS").means("The trust store's format, read as ssl.keystore.type is."),
        text("ssl.truststore.location", None)
            .means("The file of trusted certificates. Unset, servers are checked against the system's."),
        secret("ssl.truststore.password").means("The password of a PKCS12 trust store."),
        secret("ssl.truststore.certificates").means("The trusted certificates in PEM, in place of a file."),
        flag("ssl.allow.dn.changes", false).means("Whether a reloaded certificate may have another subject."),
        flag("ssl.allow.san.changes", false).means("Whether a reloaded certificate may drop alternative names."),
    ]
}

fn tls() -> Vec<Setting> {
    vec![
        of(Kind::OneOf(&["none", "requested", "required"]), "ssl.client.auth", "none")
            .means("Whether clients show a certificate. A SASL_SSL listener heeds only the form with its own prefix."),
        text("ssl.principal.mapping.rules", "DEFAULT")
            .means("How a certificate's subject becomes a user: RULE:pattern/replacement/ and DEFAULT, with commas."),
        list("ssl.enabled.protocols", "TLSv1.2,TLSv1.3").means("The versions of TLS. Older ones are never offered."),
        of(Kind::OneOf(&["TLS", "TLSv1.2", "TLSv1.3"]), "ssl.protocol", "TLSv1.3")
            .means("The newest version of TLS on outgoing connections."),
        list("ssl.cipher.suites", None)
            .means("Cipher suites by their IANA names, best first. Unset, AES-GCM and ChaCha20 with forward secrecy."),
        of(Kind::OneOf(&["https", ""]), "ssl.endpoint.identification.algorithm", "https")
            .means("Empty lets a server's certificate name another host than the one that was dialled."),
    ]
}

fn sasl() -> Vec<Setting> {
    vec![
        list("sasl.enabled.mechanisms", "GSSAPI")
            .means("What a SASL listener offers, of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER."),
        secret("sasl.jaas.config").means(
            "PLAIN's users, and this node's own login. It needs the prefix listener.name.NAME.MECHANISM. on a node.",
        ),
        text("sasl.mechanism.inter.broker.protocol", "GSSAPI").means("The mechanism for logging in to brokers."),
        text("sasl.mechanism.controller.protocol", "GSSAPI").means("The mechanism for logging in to controllers."),
        secret("sasl.scram.seed.users").means(
            "The first SCRAM users of a cluster, as SCRAM-SHA-256=[name=admin,password=secret], with commas between.",
        ),
        int("sasl.server.max.receive.size", 512 * KIB, 1..).means("The largest request before authentication."),
        long("connections.max.reauth.ms", 0, ..)
            .means("How long a SASL session lasts before the client must authenticate again. 0 means for ever."),
        int("connection.failed.authentication.delay.ms", 100, 0..)
            .means("How long a failed authentication waits for its answer."),
        int("connection.authentication.timeout.ms", 10_000, 1..)
            .means("How long a new connection has for the TLS handshake and SASL together."),
    ]
}

fn oauth() -> Vec<Setting> {
    const STOCK: &str = "Only Kafka's own classes are accepted, and they change nothing.";
    vec![
        text("sasl.oauthbearer.jwks.endpoint.url", None).means("The keys that sign tokens: a file, http or https URL."),
        long("sasl.oauthbearer.jwks.endpoint.refresh.ms", HOUR, 1..).means("How often the keys are fetched."),
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", 100, 0..)
            .means("The first wait after a failure to fetch the keys. It doubles."),
        long("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", 10_000, 0..)
            .means("The longest wait after a failure to fetch the keys."),
        text("sasl.oauthbearer.expected.issuer", None).means("What a token's iss must be."),
        list("sasl.oauthbearer.expected.audience", None)
            .means("A token's aud must hold one of these. Unset, a token must have no aud."),
        int("sasl.oauthbearer.clock.skew.seconds", 30, 0..).means("The leeway on a token's exp and nbf."),
        text("sasl.oauthbearer.sub.claim.name", "sub").means("The claim that names the user."),
        text("sasl.oauthbearer.token.endpoint.url", None)
            .means("Where this node gets its own token: a file URL, or an endpoint for the client credentials grant."),
        text("sasl.oauthbearer.client.credentials.client.id", None).means("Wins over the JAAS option clientId."),
        secret("sasl.oauthbearer.client.credentials.client.secret").means("Wins over the JAAS option clientSecret."),
        text("sasl.oauthbearer.scope", None).means("Wins over the JAAS option scope."),
        flag("sasl.oauthbearer.header.urlencode", false).means("Whether the client id and secret are URL-encoded."),
        int("sasl.login.connect.timeout.ms", None, 1..).means("For connecting to an OAuth endpoint. Unset, 10 s."),
        int("sasl.login.read.timeout.ms", None, 1..).means("For an OAuth endpoint's answer. Unset, 10 s."),
        class("sasl.client.callback.handler.class", None).means(STOCK),
        class("sasl.login.callback.handler.class", None).means(STOCK),
        class("sasl.server.callback.handler.class", None).means(STOCK),
        class("sasl.oauthbearer.jwt.retriever.class", None).means(STOCK),
        class("sasl.oauthbearer.jwt.validator.class", None).means(STOCK),
    ]
}

fn refused() -> Vec<Setting> {
    vec![class("sasl.login.class", None).refused(PLUG_IN), class("ssl.engine.factory.class", None).refused(PLUG_IN)]
}

fn ignored() -> Vec<Setting> {
    let fixed = [
        text("sasl.oauthbearer.scope.claim.name", "scope"),
        long("sasl.login.retry.backoff.ms", 100, ..),
        long("sasl.login.retry.backoff.max.ms", 10_000, ..),
    ];
    let java = [
        text("ssl.provider", None),
        text("ssl.keymanager.algorithm", "SunX509"),
        text("ssl.trustmanager.algorithm", "PKIX"),
        text("ssl.secure.random.implementation", None),
        double("sasl.login.refresh.window.factor", "0.8"),
        double("sasl.login.refresh.window.jitter", "0.05"),
        short("sasl.login.refresh.min.period.seconds", 60, ..),
        short("sasl.login.refresh.buffer.seconds", 300, ..),
    ];
    let kerberos = [
        text("sasl.kerberos.service.name", None),
        text("sasl.kerberos.kinit.cmd", "/usr/bin/kinit"),
        list("sasl.kerberos.principal.to.local.rules", "DEFAULT"),
        double("sasl.kerberos.ticket.renew.window.factor", "0.8"),
        double("sasl.kerberos.ticket.renew.jitter", "0.05"),
        long("sasl.kerberos.min.time.before.relogin", 60_000, ..),
    ];
    let changeable = java.into_iter().chain(kerberos).map(Setting::dynamic_per_broker);
    changeable.chain(fixed).map(|setting| setting.no_effect(Reason::Internals)).collect()
}
