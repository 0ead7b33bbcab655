"""TLS and SASL on listeners and between nodes."""

import json
import os
import socket
import ssl
import struct
import subprocess
import time
from types import SimpleNamespace
from typing import Any

import pytest
from confluent_kafka import KafkaError, Producer
from kafka import KafkaProducer
from kafka.net.sasl.oauth import AbstractTokenProvider

from clients import BROKER, create_topic, describe_config, leader, numbered, read, send, unique, wait_isr
from cluster import BOBBIN, Cluster, eventually, free_port
from credentials import Identity, Issuer, Signer
from wire import Connection, batch, frame, produce_fields, values

pytestmark = pytest.mark.beyond

JAAS = "org.apache.kafka.common.security"
PLAIN, SCRAM = f"{JAAS}.plain.PlainLoginModule required", f"{JAAS}.scram.ScramLoginModule required"
SECRET = "hunter2-secret"
PASSWORD_MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
SEEDS = ",".join(f"SCRAM-SHA-{bits}=[name=alice,password={SECRET}]" for bits in (256, 512))
UNSUPPORTED_SASL_MECHANISM, ILLEGAL_SASL_STATE, SASL_AUTHENTICATION_FAILED = 33, 34, 58
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "INLINE": "SSL",
    "RENEWED": "SSL",
    "BOTH": "SASL_SSL",
    "SASL": "SASL_PLAINTEXT",
    "BRIEF": "SASL_PLAINTEXT",
    "WEB": "SASL_PLAINTEXT",
}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    home = tmp_path_factory.mktemp("keys")
    ca = Identity(home, "ca")
    middle = Identity(home, "middle", ca, extensions="basicConstraints=CA:TRUE")
    pinned = Identity(home, "pinned", Identity(home, "other-ca"))
    (home / "trusted.pem").write_text(ca.crt.read_text() + pinned.crt.read_text())
    (home / "jwks.json").write_text((signer := Signer(home, "first")).jwks)
    broker = Identity(home, "broker", middle, kind="rsa")
    with Issuer(signer, "tool", SECRET) as issuer:
        yield SimpleNamespace(home=home, ca=ca, pinned=pinned, broker=broker, signer=signer, issuer=issuer)
        issuer.shutdown()


def add_listeners(node, protocols):
    node.ports = {name: free_port() for name in protocols}
    for name, port in node.ports.items():
        node.properties["listeners"] += f",{name}://127.0.0.1:{port}"
        node.properties["listener.security.protocol.map"] += f",{name}:{protocols[name]}"


@pytest.fixture(scope="module")
def secured(keys, tmp_path_factory):
    """One node with a listener of each kind, beside PLAINTEXT. It logs whom it has authenticated."""
    (keys.home / "renewed.pem").write_text(keys.broker.pem.read_text())
    settings = {
        "ssl.keystore.location": keys.broker.pkcs12(SECRET),
        "ssl.keystore.password": SECRET,
        "ssl.truststore.location": keys.home / "trusted.pem",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*),OU=staff$/$1/L,RULE:(.*O=Acme.*|CN=[a-z]+)/$1/",
        "listener.name.tls.connection.authentication.timeout.ms": 1500,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.inline.ssl.client.auth": "requested",
        "listener.name.inline.ssl.enabled.protocols": "TLSv1.2",
        "listener.name.inline.ssl.cipher.suites": "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
        "listener.name.inline.ssl.keystore.location": "",
        "listener.name.inline.ssl.keystore.key": keys.broker.encrypted_key(SECRET).replace("\n", " \\\n"),
        "listener.name.inline.ssl.key.password": SECRET,
        "listener.name.inline.ssl.keystore.certificate.chain": keys.broker.chain.replace("\n", "\\n"),
        "listener.name.renewed.ssl.keystore.location": keys.home / "renewed.pem",
        "sasl.enabled.mechanisms": ",".join([*PASSWORD_MECHANISMS, "OAUTHBEARER"]),
        "sasl.scram.seed.users": SEEDS,
        "sasl.oauthbearer.jwks.endpoint.url": f"file://{keys.home}/jwks.json",
        "sasl.oauthbearer.expected.issuer": "issuer",
        "sasl.oauthbearer.expected.audience": "kafka",
        "listener.name.brief.connections.max.reauth.ms": 1200,
        "listener.name.brief.connection.authentication.timeout.ms": 1500,
        "listener.name.web.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.web.sasl.oauthbearer.jwks.endpoint.url": f"{keys.issuer.url}/jwks",
    }
    for name in ("both", "sasl", "brief"):
        settings[f"listener.name.{name}.plain.sasl.jaas.config"] = f'{PLAIN} user_alice="{SECRET}" user_bob="b";'
    cluster = Cluster(tmp_path_factory.mktemp("secured"), settings=settings)
    add_listeners(cluster[1], LISTENERS)
    cluster.keys, cluster.ports = keys, cluster[1].ports
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BOBBIN_LOG", "info,bobbin::server=debug,bobbin::security=debug")
            cluster.start()
        cluster.topic = create_topic(cluster)
        yield cluster
    finally:
        cluster.kill()
    output = cluster[1].output()
    assert all(word not in output for word in (SECRET, "PRIVATE KEY", "eyJ", "panicked", "has no effect"))


def logged(cluster, text):
    eventually(lambda: text in cluster[1].output(), 10)


def door(cluster, listener, mechanism=None, user="alice", password=SECRET):
    """librdkafka's settings."""
    settings = {"bootstrap.servers": f"127.0.0.1:{cluster.ports[listener]}", "security.protocol": LISTENERS[listener]}
    settings |= {"ssl.ca.location": str(cluster.keys.ca.crt)} if "SSL" in LISTENERS[listener] else {}
    return settings | (
        {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password} if mechanism else {}
    )


def refusal(settings):
    errors = []
    client = Producer(settings | {"error_cb": errors.append, "log_level": 0, "enable.sparse.connections": False})
    eventually(lambda: client.poll(0.1) is not None and errors, 10)
    return errors[0]


def over_tls(cluster, listener, identity=None, version=ssl.TLSVersion.MAXIMUM_SUPPORTED):
    context = ssl.create_default_context(cafile=cluster.keys.ca.crt)
    context.maximum_version = version
    if identity:
        context.load_cert_chain(identity.pem)
    connection = Connection(cluster.ports[listener], timeout=10)
    connection.socket = context.wrap_socket(connection.socket, server_hostname="127.0.0.1")
    return connection


def is_served(connection):
    try:
        return bool(connection.call("Metadata", 9, topics=[]).brokers)
    except (ConnectionError, ssl.SSLError):
        return False


def exchange(connection, body):
    connection.socket.sendall(struct.pack(">i", len(body)) + body)
    return connection.read_frame()


def handshake(connection, mechanism, version=1):
    request = struct.pack(">hhihh", 17, version, 1, -1, len(mechanism)) + mechanism.encode()
    return struct.unpack_from(">h", exchange(connection, request), 4)[0]


def authenticate(connection, message):
    answer = exchange(connection, struct.pack(">hhihi", 36, 1, 1, -1, len(message)) + message.encode())
    code, length = struct.unpack_from(">hh", answer, 4)
    text, rest = answer[8 : 8 + max(length, 0)], answer[8 + max(length, 0) :]
    return SimpleNamespace(code=code, text=text, reply=rest[4:-8], lifetime_ms=struct.unpack(">q", rest[-8:])[0])


def log_in(connection, user="alice", password=SECRET):
    assert handshake(connection, "PLAIN") == 0
    return authenticate(connection, f"\0{user}\0{password}")


def is_accepted(cluster, listener, token):
    with Connection(cluster.ports[listener]) as c:
        assert handshake(c, "OAUTHBEARER") == 0
        if authenticate(c, f"n,,\1auth=Bearer {token}\1\1").reply:
            assert authenticate(c, "\1").code == SASL_AUTHENTICATION_FAILED
        return is_served(c)


def run(*words):
    return subprocess.run([BOBBIN, *map(str, words)], capture_output=True, text=True, timeout=60)


def properties(home, settings):
    file = home / unique("settings")
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return file


def list_topics(cluster, listener, settings, host="127.0.0.1"):
    file = properties(cluster.keys.home, {"security.protocol": LISTENERS[listener], **settings})
    done = run("topic", "list", "-b", f"{host}:{cluster.ports[listener]}", "--command-config", file)
    assert done.returncode or cluster.topic in done.stdout
    assert SECRET not in done.stdout + done.stderr
    return done


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
@pytest.mark.parametrize("listener", ["SASL", "BOTH"])
def test_librdkafka_logs_in_with_the_right_password_only(secured, listener, mechanism):
    send(secured, secured.topic, [b"v"], **door(secured, listener, mechanism))
    wrong = [refusal(door(secured, listener, mechanism, *login)) for login in [("alice", "x"), ("nobody", SECRET)]]
    assert all(error.code() == KafkaError._AUTHENTICATION and "invalid credentials" in error.str() for error in wrong)


@pytest.mark.parametrize("mechanism", [*PASSWORD_MECHANISMS, "OAUTHBEARER"])
def test_kafka_python_logs_in(secured, mechanism):
    class Provider(AbstractTokenProvider):
        def token(self):
            return secured.keys.signer.token()

    client = KafkaProducer(
        bootstrap_servers=f"127.0.0.1:{secured.ports['BOTH']}",
        security_protocol="SASL_SSL",
        ssl_cafile=str(secured.keys.ca.crt),
        sasl_mechanism=mechanism,
        sasl_plain_username="alice",
        sasl_plain_password=SECRET,
        sasl_oauth_token_provider=Provider(),
    )
    try:
        assert client.send(secured.topic, b"v").get(20).offset >= 0
    finally:
        client.close()


def test_librdkafka_logs_in_with_a_token(secured):
    token = secured.keys.signer.token(sub="tom")
    settings = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": lambda _: (token, time.time() + 600)}
    client, errors = Producer(door(secured, "BOTH") | settings), []
    client.produce(secured.topic, b"v", on_delivery=lambda error, _: errors.append(error))
    assert client.flush(20) == 0 and errors == [None]
    logged(secured, 'user "tom" has authenticated on listener BOTH')


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"algorithm": "none"}, "is not a signed JWT"),
        ({"exp": 1}, "has expired"),
        ({"iss": "other"}, "is not from"),
        ({"aud": "other"}, "is not for"),
    ],
)
def test_a_bad_token_is_refused_and_only_the_log_says_why(secured, changes, cause):
    assert not is_accepted(secured, "SASL", secured.keys.signer.token(**changes))
    logged(secured, f"OAUTHBEARER failed: the token {cause}")


def test_signing_keys_follow_the_issuer_and_the_file(secured):
    keys, second = secured.keys, Signer(secured.keys.home, "second")
    for signer, retired in [(second, keys.signer), (keys.signer, second)]:
        keys.issuer.signer = signer
        (keys.home / "jwks.json").write_text(signer.jwks)
        for listener in ("WEB", "SASL"):
            eventually(lambda: is_accepted(secured, listener, signer.token()), 10)  # noqa: B023
            assert not is_accepted(secured, listener, retired.token())


def test_only_api_versions_is_served_before_authentication(secured):
    hello = struct.pack(">hhihiB", 0x0B0B, 0, 0, -1, 2, 2)
    question = struct.pack(">hhihB", 0x0B0C, 0, 0, -1, 1)
    produce = frame("Produce", 9, **produce_fields(secured.topic, batch([b"v"])))[4:]
    for request in (frame("Metadata", 9, topics=None)[4:], produce, hello, question, b""):
        with Connection(secured.ports["SASL"]) as c:
            offered = {api.api_key: (api.min_version, api.max_version) for api in c.call("ApiVersions", 0).api_keys}
            assert (offered[17], offered[36]) == ((0, 1), (0, 2))
            with pytest.raises(ConnectionError):
                exchange(c, request)
    logged(secured, "it sent a request before SASL authentication")


def test_sasl_requests_out_of_turn_get_kafkas_errors(secured):
    with Connection(secured.ports["SASL"]) as c:
        assert handshake(c, "GSSAPI") == UNSUPPORTED_SASL_MECHANISM and c.is_closed()
    with Connection(secured.ports["SASL"]) as c:
        assert authenticate(c, f"\0alice\0{SECRET}").code == ILLEGAL_SASL_STATE and c.is_closed()
    with Connection(secured.ports["SASL"]) as c:
        assert log_in(c).lifetime_ms == 0
        assert handshake(c, "PLAIN") == ILLEGAL_SASL_STATE and is_served(c)
    with Connection(secured[1].port) as c:
        assert handshake(c, "PLAIN") == ILLEGAL_SASL_STATE and is_served(c)


def test_a_failure_is_delayed_and_does_not_tell_whether_the_user_exists(secured):
    answers = []
    for user in ("alice", "nobody"):
        with Connection(secured.ports["SASL"]) as c:
            began = time.monotonic()
            answers.append(log_in(c, user, "wrong"))
            assert time.monotonic() - began >= 0.1 and c.is_closed()
    assert answers[0] == answers[1] and answers[0].code == SASL_AUTHENTICATION_FAILED


def test_after_the_first_handshake_version_messages_are_bare(secured):
    with Connection(secured.ports["SASL"]) as c:
        assert handshake(c, "PLAIN", version=0) == 0
        assert exchange(c, f"\0alice\0{SECRET}".encode()) == b"" and is_served(c)
    with Connection(secured.ports["SASL"]) as c, pytest.raises(ConnectionError):
        assert handshake(c, "PLAIN", version=0) == 0
        exchange(c, b"\0alice\0wrong")


def test_before_authentication_frames_are_small_and_time_is_short(secured):
    with Connection(secured.ports["BRIEF"]) as silent, Connection(secured.ports["TLS"]) as half_way:
        half_way.socket.sendall(b"\x16\x03\x01")
        with Connection(secured.ports["SASL"], timeout=5) as c:
            c.socket.sendall(struct.pack(">i", (512 << 10) + 1))
            assert c.is_closed()
        with Connection(secured.ports["SASL"]) as c:
            assert log_in(c).code == 0 and c.produce(secured.topic, batch([bytes(600 << 10)])).error_code == 0
        assert silent.is_closed() and half_way.is_closed()
    logged(secured, "did not authenticate within connection.authentication.timeout.ms")


def test_a_session_ends_unless_the_same_user_renews_it(secured):
    with Connection(secured.ports["BRIEF"]) as c:
        assert log_in(c).lifetime_ms == 1200
        assert log_in(c).code == 0 and is_served(c)
        assert log_in(c, "bob", "b").code == SASL_AUTHENTICATION_FAILED and c.is_closed()
    with Connection(secured.ports["BRIEF"]) as c:
        assert log_in(c).code == 0
        eventually(lambda: not is_served(c), 10)
    logged(secured, "its SASL session has ended")


def test_librdkafka_renews_its_session_on_the_same_connection(secured):
    errors, renewal = [], 'user "alice" has authenticated on listener BRIEF'
    client = Producer(door(secured, "BRIEF", "SCRAM-SHA-256") | {"error_cb": errors.append})
    before = secured[1].output()

    def has_renewed():
        client.produce(secured.topic, b"v", on_delivery=lambda error, _: error and errors.append(error))
        assert client.flush(10) == 0
        return secured[1].output().count(renewal) >= before.count(renewal) + 4

    eventually(has_renewed)
    assert not errors


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_certificate_names_the_user_by_the_mapping_rules(secured, version):
    keys = secured.keys
    mail = "1.2.840.113549.1.9.1=#1603614062"
    for identity, user in [
        (Identity(keys.home, "ann", keys.ca, f"/OU=staff/CN=Ann{version}"), f"ann{version}"),
        (Identity(keys.home, "mail", keys.ca, "/O=Acme, Inc/CN=x/emailAddress=a@b"), rf"{mail},CN=x,O=Acme\\, Inc"),
        (Identity(keys.home, "old", keys.ca, extensions=None), "CN=old"),
        (keys.pinned, "CN=pinned"),
        (keys.ca, "CN=ca"),
    ]:
        with over_tls(secured, "MUTUAL", identity, version) as c:
            assert is_served(c), user
        logged(secured, f'user "{user}" has authenticated on listener MUTUAL')


def test_a_certificate_that_proves_nothing_is_refused(secured):
    home, ca, pinned = secured.keys.home, secured.keys.ca, secured.keys.pinned
    impostor = Identity(home, "impostor", subject="/CN=ca")
    for identity, cause in [
        (None, "peer sent no certificates"),
        (Identity(home, "stranger"), "is not in the trust store"),
        (Identity(home, "expired", ca, days=-1), "Expired"),
        (Identity(home, "offspring", pinned), "EndEntityUsedAsCa"),
        (Identity(home, "forged", impostor), "BadSignature"),
        (Identity(home, "oldforged", impostor, extensions=None), "X.509 version 1"),
        (Identity(home, "server", ca, extensions="extendedKeyUsage=serverAuth"), "extended key usage"),
        (Identity(home, "unmapped", ca, "/CN=No Rule"), 'gives no user for "CN=No Rule"'),
    ]:
        with over_tls(secured, "MUTUAL", identity) as c:
            assert not is_served(c), cause
        logged(secured, cause)


def test_inline_keys_versions_and_suites_apply_to_their_listener(secured):
    with over_tls(secured, "INLINE") as c:
        assert is_served(c) and c.socket.cipher()[:2] == ("ECDHE-RSA-AES256-GCM-SHA384", "TLSv1.2")
    with over_tls(secured, "TLS") as c:
        assert is_served(c) and c.socket.version() == "TLSv1.3"


def test_the_wrong_protocol_is_named_at_both_ends(secured):
    with Connection(secured.ports["TLS"]) as c:
        c.send("ApiVersions", 0)
        assert c.socket.recv(1) == b"\x15"
    logged(secured, "the other end does not speak TLS")
    with socket.create_connection(("127.0.0.1", secured[1].port)) as bare, pytest.raises(OSError):
        ssl.create_default_context().wrap_socket(bare, server_hostname="127.0.0.1")
    logged(secured, "the other end speaks TLS")
    assert "the listener speaks TLS" in list_topics(secured, "TLS", {"security.protocol": "PLAINTEXT"}).stderr


def test_a_new_certificate_is_served_without_a_restart_and_a_bad_one_is_not(secured):
    def served():
        with over_tls(secured, "RENEWED") as c:
            return c.socket.getpeercert(binary_form=True)

    keys, file = secured.keys, secured.keys.home / "renewed.pem"
    renewed, first = Identity(keys.home, "next", keys.ca, "/CN=broker"), served()
    with over_tls(secured, "RENEWED") as old:
        for text, cause in [
            (renewed.key.read_text() + keys.broker.chain, "no certificate belongs to the private key"),
            (Identity(keys.home, "renamed", keys.ca).pem.read_text(), "see ssl.allow.dn.changes"),
        ]:
            file.write_text(text)
            logged(secured, cause)
            assert served() == first
        os.replace(renewed.pem, file)
        eventually(lambda: served() == ssl.PEM_cert_to_DER_cert(renewed.crt.read_text()), 10)
        assert is_served(old)


def test_large_transfers_arrive_whole(secured):
    topic, sent = create_topic(secured), [os.urandom(size) for size in [900_000, 1, 16_384, 70_000] * 8]
    send(secured, topic, sent, **door(secured, "BOTH", "PLAIN"))
    assert [message.value() for message in read(secured, topic, len(sent), **door(secured, "TLS"))] == sent
    with over_tls(secured, "TLS") as c:
        assert values(c.fetch(topic, 0, partition_max_bytes=50 << 20).records) == sent


def test_a_connection_keeps_its_tls_and_sasl_sessions_when_it_moves_to_another_shard(secured):
    """A long run of produces to one partition draws the connection to its shard, with requests still unread."""
    topic, runs = create_topic(secured, partitions=4), [0] * 20 + [1] * 40 + [2] * 80 + [3] * 160
    with over_tls(secured, "BOTH") as c:
        assert log_in(c).code == 0
        records = batch([b"v" * 100])
        c.socket.sendall(b"".join(frame("Produce", 9, **produce_fields(topic, records, p)) for p in runs))
        answers = [c.receive("Produce", 9).responses[0].partition_responses[0] for _ in runs]
        assert [(a.index, a.base_offset) for a in answers] == [(p, i - runs.index(p)) for i, p in enumerate(runs)]


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_the_commands_log_in(secured, mechanism):
    trust = {"ssl.truststore.location": secured.keys.ca.pkcs12(SECRET, False), "ssl.truststore.password": SECRET}
    for password, problem in [(SECRET, ""), ("wrong", "invalid credentials")]:
        login = f'{PLAIN if mechanism == "PLAIN" else SCRAM} username="alice" password="{password}";'
        done = list_topics(secured, "BOTH", trust | {"sasl.mechanism": mechanism, "sasl.jaas.config": login})
        assert problem in done.stderr and bool(done.returncode) == bool(problem), done.stderr


def test_the_commands_get_tokens_from_a_file_or_an_endpoint(secured):
    (file := secured.keys.home / "token").write_text(secured.keys.signer.token())
    endpoint, module = f"{secured.keys.issuer.url}/token", f"{JAAS}.oauthbearer.OAuthBearerLoginModule required"
    for url, secret, problem in [(f"file:{file}", "", ""), (endpoint, SECRET, ""), (endpoint, "wrong", "401")]:
        login = {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": url}
        done = list_topics(
            secured, "WEB", login | {"sasl.jaas.config": f'{module} clientId=tool clientSecret="{secret}";'}
        )
        assert problem in done.stderr and bool(done.returncode) == bool(problem), done.stderr


def test_a_token_endpoint_over_https_must_be_trusted(secured: Any) -> None:
    keys = secured.keys
    module = f'{JAAS}.oauthbearer.OAuthBearerLoginModule required clientId=tool clientSecret="{SECRET}"'
    with Issuer(keys.signer, "tool", SECRET, keys.broker) as issuer:
        login = {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url": f"{issuer.url}/token"}
        for trusted, problem in [(keys.ca.crt, ""), (keys.pinned.crt, "UnknownIssuer")]:
            jaas = f'{module} ssl.truststore.location="{trusted}";'
            done = list_topics(secured, "WEB", login | {"sasl.jaas.config": jaas})
            assert problem in done.stderr and bool(done.returncode) == bool(problem), done.stderr
        issuer.shutdown()


def test_the_commands_check_the_server_and_carry_a_load(secured):
    keys, trust = secured.keys, {"ssl.truststore.location": secured.keys.ca.crt}
    assert "UnknownIssuer" in list_topics(secured, "TLS", {"ssl.truststore.location": keys.pinned.crt}).stderr
    assert "not valid for name" in list_topics(secured, "TLS", trust, host="localhost").stderr
    settings = trust | {"ssl.keystore.location": keys.pinned.pem, "ssl.endpoint.identification.algorithm": ""}
    assert list_topics(secured, "MUTUAL", settings, host="localhost").returncode == 0
    file = properties(keys.home, settings | {"security.protocol": "SSL"})
    target = ["--bootstrap", f"127.0.0.1:{secured.ports['MUTUAL']}", "--command-config", file, "--topic", unique()]
    done = run("bench", "end-to-end", *target, "--bytes", "32MiB", "--batch-size", "512KiB", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["bytes"] >= 32 << 20, done.stderr


def test_describe_configs_shows_no_secret(secured):
    described = describe_config(secured, BROKER, 1)
    for name in ("ssl.keystore.password", "sasl.scram.seed.users"):
        entry = described[name]
        assert entry.is_sensitive and {entry.value, *(synonym.value for synonym in entry.synonyms)} == {None}
    assert SECRET not in repr(described) and described["sasl.oauthbearer.expected.issuer"].value == "issuer"


def test_stores_and_logins_that_cannot_work_stop_start_up(keys, tmp_path):
    (jks := tmp_path / "old.jks").write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    tls, sasl = {"listeners": "SSL://127.0.0.1:0"}, {"listeners": "SASL_PLAINTEXT://127.0.0.1:0"}
    pem, plain = tls | {"ssl.keystore.location": keys.broker.pem}, sasl | {"sasl.enabled.mechanisms": "PLAIN"}
    for settings, cause in [
        (tls, "TLS needs ssl.keystore.location"),
        (tls | {"ssl.keystore.location": jks}, f"keytool -importkeystore -srckeystore {jks} -destkeystore"),
        (tls | {"ssl.keystore.location": keys.pinned.pkcs12("x"), "ssl.keystore.password": SECRET}, "does not open"),
        (pem | {"ssl.keystore.type": "PKCS12"}, "it looks like PEM"),
        (pem | {"ssl.client.auth": "required"}, "needs a trust store"),
        (sasl, "GSSAPI"),
        (plain | {"listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{PLAIN} user_a="{SECRET};'}, "not closed"),
        (sasl | {"sasl.enabled.mechanisms": "OAUTHBEARER"}, "unsigned tokens are not supported"),
    ]:
        file = properties(tmp_path, settings | {"log.dirs": tmp_path / "data"})
        for done in (run("config", "check", file), run("serve", file)):
            assert done.returncode and cause in done.stderr and SECRET not in done.stdout + done.stderr, done.stderr


def between_nodes(keys, protocol):
    """Clients keep to PLAINTEXT."""
    settings = {
        "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,CONTROLLER:{protocol}",
        "inter.broker.listener.name": "NODES",
        "ssl.keystore.location": keys.broker.pem,
        "ssl.truststore.location": keys.ca.crt,
    }
    if protocol == "SSL":
        return settings | {"ssl.client.auth": "required"}
    return settings | {
        "sasl.scram.seed.users": SEEDS,
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "sasl.mechanism.controller.protocol": "SCRAM-SHA-512",
        "listener.name.controller.scram-sha-512.sasl.jaas.config": f'{SCRAM} username=alice password="{SECRET}";',
        "listener.name.nodes.sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": f"{keys.issuer.url}/jwks",
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.token.endpoint.url": f"{keys.issuer.url}/token",
        "sasl.oauthbearer.client.credentials.client.id": "tool",
        "sasl.oauthbearer.client.credentials.client.secret": SECRET,
    }


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL"])
def test_replication_and_the_quorum_run_over_secured_listeners(keys, new_cluster, protocol):
    cluster = new_cluster(3, settings=between_nodes(keys, protocol))
    for node in cluster.nodes.values():
        add_listeners(node, {"NODES": protocol})
    topic, sent = (
        create_topic(cluster.start(), replicas=3, config={"min.insync.replicas": 2}),
        numbered(40, size=200_000),
    )
    send(cluster, topic, sent[:20], acks="all")
    first = leader(cluster, topic)
    first.kill()
    send(cluster, topic, sent[20:], acks="all", enable_idempotence=True)
    first.start()
    wait_isr(cluster, topic, [1, 2, 3])
    assert [message.value() for message in read(cluster, topic, 40)] == sent
    for port in (first.controller_port, first.ports["NODES"]):
        with over_tls(SimpleNamespace(keys=keys, ports={"NODE": port}), "NODE") as c, pytest.raises(OSError):
            c.call("DescribeCluster", 1, endpoint_type=2)
    assert all(SECRET not in node.output() for node in cluster.nodes.values())


def test_a_node_with_the_wrong_password_says_so_and_stays_out(keys, new_cluster):
    wrong = {"listener.name.controller.scram-sha-512.sasl.jaas.config": f"{SCRAM} username=alice password=wrong;"}
    cluster = new_cluster(2, voters=1, settings=between_nodes(keys, "SASL_SSL"), per_node={2: wrong})
    for node in cluster.nodes.values():
        add_listeners(node, {"NODES": "SASL_SSL"})
    cluster[1].start()
    cluster[2].launch()
    eventually(lambda: "cannot authenticate with the node" in cluster[2].output())
    logged(cluster, "SCRAM-SHA-512 failed: the user is unknown or the password is wrong")
    with Connection(cluster[1].port) as c:
        assert [broker.node_id for broker in c.call("Metadata", 9, topics=[]).brokers] == [1]
