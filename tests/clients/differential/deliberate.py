"""Where bobbin means to answer otherwise than Kafka. docs/protocol.md lists the same."""

import re

# Each reason, with patterns that are searched in "CASE -> KAFKA'S ANSWER".
DIFFERENCES: dict[str, list[str]] = {
    "Where Kafka fails on a request, bobbin serves it or names what is wrong": [
        r"-> closed$",
        r"-> .*error_code=-1\b",
        r"-> \[-1\]$",
    ],
    "What Kafka takes but could never act on is refused": [
        r"^CreateAcls 3: host '' ",
        r"^DescribeAcls .*'permission_type': 99",
        r"^AlterUserScramCredentials .*'salt': b''",
        r"^AlterClientQuotas .*(rate of nan|'quoted'\), \('user')",
        r"^IncrementalAlterConfigs .*(NaN|0\.5f|broker .* with nothing)",
        r"^ConsumerGroupHeartbeat .*'rebalance_timeout_ms': -2",
        r"^Produce .*(stray bytes|offset deltas|'producer_id': -1|'producer_epoch': -1)",
    ],
    "Names that stay in memory have bounds": [
        r"^CreateAcls 3: resource_name '\\xe9",
        r"^AlterUserScramCredentials 0: set {'name': '\\xe9",
        r"^AlterClientQuotas .*a long name",
        r"^Fetch 4: topic 'xxx",
    ],
    "A setting's words may be in any case, and its list may have a stray comma": [
        r"^IncrementalAlterConfigs .*'(Compact|GZIP|createtime|delete,)' "
    ],
    "A setting's synonyms include the default that it inherits": [r"^DescribeConfigs .*a topic's own"],
    "The cluster's min.insync.replicas may be unset": [r"^AlterConfigs .*nothing of 4 '' "],
    "Growing an internal topic would move groups and transactions away from their state": [
        r"^CreatePartitions .*__consumer_offsets"
    ],
    "A topic asked for by name is not dropped because another is asked for by id": [r"^Metadata .*an id and a name"],
    "A fetch of nothing takes no session's slot": [r"^Fetch .*a session of nothing"],
    "A member of a group that is gone is told to join again": [r"^ConsumerGroupHeartbeat .*'member_epoch': -?1}"],
    "A repeated batch gets an append time only if its topic has them": [r"^Produce 9: the same again"],
    "A repeated InitProducerId for an expired id is a retry, and fences nobody": [r"^InitProducerId 5: .*unheard-of"],
    "There are no share groups, and no quotas on changes of metadata": [
        r"^FindCoordinator .*of type 2",
        r"^AlterClientQuotas .*controller_mutation_rate",
    ],
}


def reasons(case: str, kafkas_answer: str) -> set[str]:
    line = f"{case} -> {kafkas_answer}"
    return {why for why, patterns in DIFFERENCES.items() if any(re.search(pattern, line) for pattern in patterns)}
