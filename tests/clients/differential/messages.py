"""Requests and responses as plain dicts, coded by kafka-python from the protocol's schemas."""

import functools
import io
import struct
from typing import Any

from kafka.protocol.schemas import BaseField, StructField, load_json

Message = dict[str, Any]

_VERDICT = {"throttle_time_ms": "int32", "error_code": "int16", "error_message": "string"}
_PARTITIONS = [{"topic_id": "uuid", "partitions": "[]int32"}]
_ASSIGNED = {"topic_partitions": [{"topic_id": "uuid", "topic_name": "string", "partitions": "[]int32"}]}
_VOTER = {"voter_id": "int32", "voter_directory_id": "uuid"}
_HEARTBEAT = {
    **{"group_id": "string", "member_id": "string", "member_epoch": "int32"},
    **{"instance_id?": "string", "rack_id?": "string", "rebalance_timeout_ms": "int32"},
    **{"subscribed_topic_names?": "[]string", "subscribed_topic_regex?@1": "string", "server_assignor?": "string"},
    "topic_partitions?": _PARTITIONS,
}
_MEMBERSHIP = {"member_id": "string", "member_epoch": "int32", "heartbeat_interval_ms": "int32"}
_MEMBER = {
    **{"member_id": "string", "instance_id": "string", "rack_id": "string", "member_epoch": "int32"},
    **{"client_id": "string", "client_host": "string", "subscribed_topic_names": "[]string"},
    **{"subscribed_topic_regex": "string", "assignment": _ASSIGNED, "target": _ASSIGNED, "member_type@1": "int8"},
}
_GROUP = {
    **{"error_code": "int16", "error_message": "string", "group_id": "string", "group_state": "string"},
    **{"group_epoch": "int32", "assignment_epoch": "int32", "assignor_name": "string"},
    **{"members": [_MEMBER], "authorized_operations": "int32"},
}
_LISTENERS = [{"name": "string", "host": "string", "port": "uint16"}]

# Key, request and response of what kafka-python lacks. "?" marks a field that may be null, and "@" its first version.
_OWN: dict[str, tuple[int, Message, Message]] = {
    "UnregisterBroker": (64, {"broker_id": "int32"}, _VERDICT),
    "ConsumerGroupHeartbeat": (68, _HEARTBEAT, _VERDICT | _MEMBERSHIP | {"assignment?": {"topics": _PARTITIONS}}),
    "ConsumerGroupDescribe": (
        69,
        {"group_ids": "[]string", "include_authorized_operations": "bool"},
        {"throttle_time_ms": "int32", "groups": [_GROUP]},
    ),
    "AddRaftVoter": (80, {"cluster_id?": "string", "timeout_ms": "int32", **_VOTER, "listeners": _LISTENERS}, _VERDICT),
    "RemoveRaftVoter": (81, {"cluster_id?": "string", **_VOTER}, _VERDICT),
}


def _fields(layout: Message) -> list[Message]:
    fields = []
    for key, kind in layout.items():
        name, _, first = key.partition("@")
        field: Message = {"name": name.rstrip("?"), "versions": f"{first or 0}+", "type": kind}
        if name.endswith("?"):
            field |= {"nullableVersions": "0+", "default": "null"}
        if isinstance(kind, list):
            field |= {"type": "[]Item", "fields": _fields(kind[0])}
        elif isinstance(kind, dict):
            field |= {"type": "Item", "fields": _fields(kind)}
        fields.append(field)
    return fields


@functools.cache
def _schema(api: str, is_request: bool) -> tuple[int, int, StructField]:
    """The API's key, its first flexible version and its fields."""
    if api in _OWN:
        key, request, response = _OWN[api]
        fields = _fields(request if is_request else response)
        return key, 0, StructField({"name": api, "type": api, "versions": "0+", "fields": fields})
    schema = load_json(api + ("Request" if is_request else "Response"))
    flexible = BaseField.parse_versions(schema["flexibleVersions"])[0]
    return schema["apiKey"], flexible if flexible >= 0 else 1 << 15, StructField(schema)


class _Text(str):
    """Lone surrogates go out as the bytes that they stand for, which are not UTF-8."""

    def __str__(self) -> str:
        return self

    def encode(self, *_: Any, **__: Any) -> bytes:
        return super().encode(errors="surrogateescape")


def _complete(field: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [_complete(field, item) for item in value]
    if isinstance(value, dict):
        assert value.keys() <= field.fields.keys(), value.keys() - field.fields.keys()
        defaults = {name: it.default for name, it in field.fields.items() if it.tag is None and name not in value}
        return {name: _complete(field.fields[name], it) for name, it in (defaults | value).items()}
    return _Text(value) if isinstance(value, str) else value


def encode(api: str, version: int, client_id: str | None, fields: Message) -> bytes:
    """With its size. Fields that the version lacks are left out."""
    key, flexible_from, layout = _schema(api, True)
    is_flexible, name = version >= flexible_from, _Text(client_id or "").encode()
    header = struct.pack(">hhih", key, version, 1, -1 if client_id is None else len(name)) + name + b"\0" * is_flexible
    request: bytes = header + layout.encode(_complete(layout, fields), version, compact=is_flexible, tagged=is_flexible)
    return struct.pack(">i", len(request)) + request


def decode(api: str, version: int, frame: bytes) -> Message:
    _, flexible_from, layout = _schema(api, False)
    is_flexible = version >= flexible_from
    body = io.BytesIO(frame[4 + (is_flexible and api != "ApiVersions") :])
    response: Message = layout.decode(body, version=version, compact=is_flexible, tagged=is_flexible)
    assert not body.read(), f"a response to {api} has bytes after its end"
    return response


def key_of(api: str) -> int:
    return _schema(api, True)[0]
