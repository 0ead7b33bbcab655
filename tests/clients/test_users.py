"""SCRAM users: the command, the requests under it, and the seeds."""

from cluster import free_port
from commands import FAILURE, UNREACHABLE, ask, column, run
from wire import Connection

SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required"


def test_the_user_command_sets_and_deletes_and_a_deleted_seed_stays_deleted(new_cluster, tmp_path):
    seeds = "SCRAM-SHA-512=[name=first,password=seed-secret],SCRAM-SHA-512=[name=second,password=seed-secret]"
    cluster, address = new_cluster(settings={"sasl.scram.seed.users": seeds}), f"127.0.0.1:{free_port()}"
    for key in ("listeners", "advertised.listeners"):
        cluster[1].properties[key] += f",USERS://{address}"
    cluster[1].properties["listener.security.protocol.map"] += ",USERS:SASL_PLAINTEXT"
    cluster[1].properties["sasl.enabled.mechanisms"] = "SCRAM-SHA-512"
    cluster[1].properties["listener.name.users.scram-sha-512.sasl.jaas.config"] = f"{SCRAM};"
    cluster.start()

    def log_in(user, password, code=0):
        file = tmp_path / "client.properties"
        login = f'sasl.jaas.config={SCRAM} username="{user}" password="{password}";'
        file.write_text(f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n{login}\n")
        run(None, "topic", "list", "-b", address, "--command-config", file, code=code)

    log_in("first", "seed-secret")
    (tmp_path / "password").write_text("file-secret\r\n")
    run(cluster, "user", "set", "ann", "--iterations", 4096, stdin=b"piped-secret\n")
    run(cluster, "user", "set", "second", "--mechanism", "SCRAM-SHA-512", "--password-file", tmp_path / "password")
    run(cluster, "user", "delete", "ann", "--mechanism", "SCRAM-SHA-256")
    run(cluster, "user", "delete", "first")
    assert "no such credential" in run(cluster, "user", "delete", "first", code=FAILURE).err
    assert "not empty" in run(cluster, "user", "set", "bob", code=FAILURE).err

    cluster.kill()
    cluster.start()
    users = column(ask(cluster, "user", "list"), "user", "mechanism", "iterations")
    assert users == [("ann", "SCRAM-SHA-512", 4096), ("second", "SCRAM-SHA-512", 8192)]
    log_in("ann", "piped-secret")
    log_in("second", "file-secret")
    for user in ("first", "second"):
        log_in(user, "seed-secret", code=UNREACHABLE)
    assert "-secret" not in cluster[1].output()


def test_each_user_of_a_request_succeeds_or_fails_alone(single):
    good = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
    changes = {
        "ok": {},
        "twice": {},
        "odd": {"mechanism": 3},
        "weak": {"iterations": 1},
        "short": {"salted_password": b"x"},
    }
    with Connection(single[1].port) as connection:
        reply = connection.call(
            "AlterUserScramCredentials",
            0,
            deletions=[{"name": name, "mechanism": 2} for name in ("twice", "absent")],
            upsertions=[good | change | {"name": name} for name, change in changes.items()],
        )
        codes = {"ok": 0, "twice": 92, "odd": 33, "weak": 93, "short": 93, "absent": 91}
        assert {result.user: result.error_code for result in reply.results} == codes
        reply = connection.call(
            "DescribeUserScramCredentials", 0, users=[{"name": n} for n in ("ok", "weak", "a", "a")]
        )
        assert {result.user: result.error_code for result in reply.results} == {"ok": 0, "weak": 91, "a": 92}
