"""A cluster with an authorizer. PLAINTEXT is the super user's door, and the others take any of many users."""

import itertools
import struct

from cluster import free_port
from wire import Connection

TOPIC, GROUP, CLUSTER, TRANSACTION = 2, 3, 4, 5
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE, CLUSTER_ACTION, DESCRIBE_CONFIGS, ALTER_CONFIGS = range(2, 12)
IDEMPOTENT_WRITE = 12
LITERAL, PREFIXED, DENY, ALLOW = 3, 4, 2, 3
CLUSTER_NAME = "kafka-cluster"
REFUSAL = {TOPIC: 29, GROUP: 30, CLUSTER: 31, TRANSACTION: 53}
# ACLs can be managed, and hold nobody back who has not logged in.
OPEN_AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}

_USERS = [f"u{number}" for number in range(200)]
_unused = itertools.cycle(_USERS)


def guard(cluster):
    """Nodes log in to each other as node1, node2 and so on. Only the first is a super user."""
    users = " ".join(f'user_{name}="p"' for name in [*_USERS, *(f"node{i}" for i in cluster.nodes)])
    for node in cluster.nodes.values():
        node.tenant_port = free_port()
        login = (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required username="node{node.id}" password="p"'
        )
        for key in ("listeners", "advertised.listeners"):
            node.properties[key] += f",TENANTS://127.0.0.1:{node.tenant_port}"
        node.properties |= {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,TENANTS:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
            "inter.broker.listener.name": "TENANTS",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            "listener.name.tenants.plain.sasl.jaas.config": f"{login} {users};",
            "listener.name.controller.plain.sasl.jaas.config": f"{login} {users};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:node1",
        }
    return cluster


def creation(user, operation, kind, name=CLUSTER_NAME, pattern=LITERAL, permission=ALLOW, host="*"):
    resource = {"resource_type": kind, "resource_name": name, "resource_pattern_type": pattern}
    return resource | {"principal": f"User:{user}", "host": host, "operation": operation, "permission_type": permission}


def acl_filter(**fields):
    names = dict.fromkeys(("resource_name_filter", "principal_filter", "host_filter"))
    return (
        dict.fromkeys(("resource_type_filter", "pattern_type_filter", "operation", "permission_type"), 1)
        | names
        | fields
    )


def error_codes(reply):
    """All that are not 0, at any depth."""
    if hasattr(reply, "to_dict"):
        reply = reply.to_dict()
    if isinstance(reply, dict):
        own = {code for key, code in reply.items() if key in ("error_code", "partition_error_code") and code}
        return own | error_codes(list(reply.values()))
    return set().union(*map(error_codes, reply)) if isinstance(reply, list) else set()


def compact(text):
    return b"\0" if text is None else bytes([len(text) + 1]) + text.encode()


class Tenant(Connection):
    """A user without any ACL yet, unless one is named."""

    def __init__(self, node, port=None, user=None):
        super().__init__(port or node.tenant_port)
        self.node, self.user = node, user or next(_unused)
        token = f"\0{self.user}\0p".encode()
        assert self.raw(17, 1, b"\0\5PLAIN")[:2] == b"\0\0"
        assert self.raw(36, 0, struct.pack(">i", len(token)) + token)[:2] == b"\0\0"

    def raw(self, key, version, body):
        request = struct.pack(">hhih", key, version, 0, -1) + body
        self.socket.sendall(struct.pack(">i", len(request)) + request)
        return self.read_frame()[4:]

    def flexible(self, key, version, body):
        """Gives what follows the throttle time."""
        return self.raw(key, version, b"\0" + body + b"\0")[5:]

    def grant(self, *what, **options):
        with Connection(self.node.port) as admin:
            assert not error_codes(admin.call("CreateAcls", 3, creations=[creation(self.user, *what, **options)]))
        return self

    def revoke(self):
        with Connection(self.node.port) as admin:
            reply = admin.call("DeleteAcls", 3, filters=[acl_filter(principal_filter=f"User:{self.user}")])
        assert reply.filter_results[0].matching_acls

    def heartbeat(self, group, topics=(), pattern=None):
        """Joins a consumer group, and gives the error's code."""
        names = bytes([len(topics) + 1]) + b"".join(map(compact, topics))
        head = compact(group) + compact(self.user) + struct.pack(">ibbi", 0, 0, 0, 30000)
        return struct.unpack_from(">h", self.flexible(68, 1, head + names + compact(pattern) + b"\0\1"))[0]

    def describe_consumer_group(self, group):
        """The error's code, and the bytes of the description."""
        reply = self.flexible(69, 1, b"\2" + compact(group) + b"\0")
        return struct.unpack_from(">h", reply, 1)[0], reply
