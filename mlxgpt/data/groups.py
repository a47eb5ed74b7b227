"""Which documents or rows have to stay on one side: near-copies, and those that share a prompt."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from mlxgpt.data.corpus import Corpus
from mlxgpt.data.duplicates import similar_pairs
from mlxgpt.data.examples import Row, Table
from mlxgpt.data.hashing import normalised

Group = list[int]  # documents or rows, in order


def groups_in(dataset: Corpus | Table, near: bool = True) -> list[Group]:
    """Unless `near`, only documents that are equal form a group, and rows that share a prompt."""
    keys: Iterable[object] = prompts_of(dataset) if isinstance(dataset, Table) else ()
    if isinstance(dataset, Corpus) and not near:
        keys = (tuple(map(hash, dataset.blocks(n))) for n in range(len(dataset)))
    firsts: dict[object, int] = {}
    links = [[item, firsts.setdefault(key, item)] for item, key in enumerate(keys)]
    leaders = list(range(len(dataset)))

    def leader_of(item: int) -> int:
        while leaders[item] != item:
            leaders[item] = leaders[leaders[item]]
            item = leaders[item]
        return item

    for later, earlier in links + (similar_pairs(dataset) if near else []):
        leaders[leader_of(later)] = leader_of(earlier)
    groups = defaultdict(list)
    for item in range(len(dataset)):
        groups[leader_of(item)].append(item)
    return list(groups.values())


def prompts_of(table: Table) -> list[str]:
    """The user's first message. Where that is a greeting, which a third of the rows have, all."""

    def user_turns(row: Row) -> list[str]:
        said = (message["content"] for message in row.messages if message["role"] == "user")
        return [" ".join(normalised(text).split()).rstrip(".!?。 ") for text in said]

    rows = list(map(user_turns, table.rows))
    counts, many = Counter(turns[0] for turns in rows), max(len(rows) / 3, 10)
    return ["\n".join(turns if counts[turns[0]] > many else turns[:1]) for turns in rows]
