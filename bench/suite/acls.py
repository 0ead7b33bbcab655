"""An authorizer with many ACLs, under which the load is an ordinary user's."""

import math

from .broker import Broker
from .faults import TOPIC
from .requests import HOST
from .tools import output_of

SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:nobody",
    # The cluster itself gets no ACL, so the load's user can add the others.
    "allow.everyone.if.no.acl.found": "true",
}


def add_acls(broker: Broker, count: int) -> None:
    """At least `count`. Half are by prefix, and each resource has many users' ACLs, the load's topic too."""
    side = math.ceil(math.sqrt(count / 2))
    users = ["ANONYMOUS", *(f"tenant-{number}" for number in range(1, side))]
    topics = [TOPIC, *(f"{TOPIC}-{number}" for number in range(1, side))]
    command = ["acl", "add", "--bootstrap-server", f"{HOST}:{broker.port}", "--operation", "all"]
    command += [*(f"--principal=User:{user}" for user in users), *(f"--topic={topic}" for topic in topics)]
    output_of(broker.bobbin, *command)
    output_of(broker.bobbin, *command, "--prefixed")
