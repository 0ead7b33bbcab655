"""Odd requests get the answers that Apache Kafka gives.

bobbin is held to the answers in differential/answers. With KAFKA_HOME set, each request also goes to Kafka, which must
still give them. With RECORD=1 as well, the files are written anew.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from cluster import KAFKA_HOME, Cluster
from differential import administration, groups, logs, settings, topics, transactions
from differential.deliberate import DIFFERENCES, reasons
from differential.messages import key_of
from differential.probe import Probe
from wire import Connection

Scenario = Callable[[Probe], None]

ANSWERS = Path(__file__).parent / "differential" / "answers"
SCENARIOS = [
    it for subject in (administration, groups, logs, settings, topics, transactions) for it in subject.SCENARIOS
]
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "group.consumer.session.timeout.ms": 45_000,
    "broker.session.timeout.ms": 60_000,
}


@contextmanager
def running(home: Path, is_kafka: bool) -> Iterator[int]:
    cluster = Cluster(home, settings=SETTINGS)
    cluster[1].is_kafka = is_kafka
    try:
        with closing(Probe(cluster.start()[1].port, {})) as probe:
            probe.await_coordinators()
        yield cluster[1].port
    finally:
        cluster.kill()


@pytest.fixture(scope="module")
def bobbin(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    with running(tmp_path_factory.mktemp("bobbin"), is_kafka=False) as port:
        yield port


@pytest.fixture(scope="module")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int | None]:
    if not KAFKA_HOME:
        yield None
        return
    with running(tmp_path_factory.mktemp("kafka"), is_kafka=True) as port:
        yield port


@pytest.fixture(scope="module")
def served(bobbin: int) -> dict[int, range]:
    with Connection(bobbin) as c:
        return {api.api_key: range(api.min_version, api.max_version + 1) for api in c.call("ApiVersions", 0).api_keys}


def answers_of(port: int, served: dict[int, range], scenario: Scenario) -> dict[str, str]:
    with closing(Probe(port, served)) as probe:
        scenario(probe)
        return probe.answers


def recorded() -> list[tuple[str, dict[str, str]]]:
    return [entry for file in ANSWERS.glob("*.json") for entry in json.loads(file.read_text()).items()]


def assert_same(who: str, got: dict[str, str], expected: dict[str, str]) -> None:
    wrong = [case for case in expected | got if got.get(case) != expected.get(case)]
    report = "".join(f"\n{case}\n  expected {expected.get(case)}\n  {who:8} {got.get(case)}" for case in wrong)
    if wrong:
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_bobbin_answers_as_kafka_does(
    scenario: Scenario, bobbin: int, kafka: int | None, served: dict[int, range]
) -> None:
    file, ours = ANSWERS / f"{scenario.__name__}.json", answers_of(bobbin, served, scenario)
    theirs = answers_of(kafka, served, scenario) if kafka else None
    if theirs and os.environ.get("RECORD"):
        # A deliberate difference is held to bobbin's own answer.
        differing = {
            case: {"bobbin": it} for case, it in ours.items() if it != theirs[case] and reasons(case, theirs[case])
        }
        lines = (
            f"{json.dumps(case)}: {json.dumps({'kafka': it} | differing.get(case, {}))}" for case, it in theirs.items()
        )
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    answers = json.loads(file.read_text())
    if theirs:
        assert_same("Kafka", theirs, {case: it["kafka"] for case, it in answers.items()})
    assert_same("bobbin", ours, {case: it.get("bobbin", it["kafka"]) for case, it in answers.items()})


def test_every_served_request_has_cases(served: dict[int, range]) -> None:
    assert {key_of(case.split()[0]) for case, _ in recorded()} == served.keys()


def test_each_difference_has_a_reason_and_each_reason_a_difference() -> None:
    found = {case: reasons(case, it["kafka"]) for case, it in recorded() if "bobbin" in it}
    assert [case for case, why in found.items() if not why] == []
    assert set().union(*found.values()) == DIFFERENCES.keys()
