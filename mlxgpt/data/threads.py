"""Put conversations together from an assistant's export, or from one message in each row."""

from collections.abc import Callable, Iterator

from mlxgpt.data.conversations import Message
from mlxgpt.data.log import ReadingLog
from mlxgpt.data.rows import Fields, Record, RowSource, with_first
from mlxgpt.errors import MlxgptError

UNSEEN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")


def threaded(rows: RowSource, log: ReadingLog) -> RowSource:
    """Rows of `messages`, if these rows are the parts of such. Otherwise they stay as they are."""
    columns = set(rows.columns)
    has_messages = "role" in columns and bool(columns & {"text", "content"})
    if {"mapping", "current_node"} <= columns:
        records = exported(rows, chatgpt_messages, log)
    elif {"chat_messages", "uuid"} <= {*rows.header}:
        records = exported(rows, claude_messages, log)
    elif has_messages and "parent_id" in columns and columns & {"message_id", "id"}:
        records = along_parents(rows, "message_id" if "message_id" in columns else "id", log)
    else:
        return rows
    return with_first(rows.name, ["messages"], ["messages"], records)


def whole(rows: RowSource) -> Iterator[tuple[int, Fields]]:
    """A message that is left out would leave a gap in its conversation."""
    for line, row in rows.records:
        if isinstance(row, str):
            raise MlxgptError(f"{rows.name}, line {line}: {row}")
        yield line, row


def exported(
    rows: RowSource, messages_of: Callable[[Fields], tuple[list[Message], bool]], log: ReadingLog
) -> Iterator[Record]:
    """`messages_of` gives them as far as they are text alone, and whether that is all of them."""
    for line, row in whole(rows):
        try:
            messages, is_whole = messages_of(row)
        except (KeyError, TypeError, ValueError, AttributeError):
            yield line, "this is not a conversation as the assistant exports one."
            continue
        if not is_whole:
            log.remark(
                "Some conversations in ", rows.name, " are read only up to an image or a tool."
            )
        if any(message["role"] == "assistant" for message in messages):
            yield line, {"messages": messages}
        else:
            log.skip("unanswered conversation", f"{rows.name}:{line}")


def claude_messages(row: Fields) -> tuple[list[Message], bool]:
    messages: list[Message] = []
    for message in row["messages"]:
        kinds = {part["type"] for part in message.get("content") or ()}
        if kinds - {"text", "thinking"} or message.get("files") or message.get("attachments"):
            return messages, False
        messages.append({**message, "role": message["sender"]})
    return messages, True


def chatgpt_messages(row: Fields) -> tuple[list[Message], bool]:
    """The export keeps every edit in a tree. `current_node` ends the branch in view."""
    nodes, last = dict(row["mapping"]), row["current_node"]
    branch, messages = [], list[Message]()
    while last is not None:
        branch.append((node := nodes.pop(last)).get("message"))
        last = node.get("parent")
    for message in filter(None, reversed(branch)):
        content, role = message["content"], message["author"]["role"]
        is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        if is_hidden or content.get("content_type") in UNSEEN:
            continue
        parts, to_a_tool = content.get("parts"), message.get("recipient") not in (None, "all")
        if role == "tool" or to_a_tool or not parts or not all(isinstance(p, str) for p in parts):
            return messages, False
        if text := "\n".join(parts).strip():
            messages.append({"role": role, "content": text})
    return messages, True


def along_parents(rows: RowSource, key: str, log: ReadingLog) -> Iterator[Record]:
    """One conversation for each message that has no answer. A reply is learned in only one."""
    by_id = {str(row.get(key)): (line, row) for line, row in whole(rows)}
    parents = {str(row.get("parent_id")) for _, row in by_id.values()}
    seen: set[str] = set()
    for last, (line, _) in by_id.items():
        branch: dict[str, Fields] = {}
        while (branch or last not in parents) and last in by_id and last not in branch:
            branch[last] = by_id[last][1] | ({"weight": 0} if last in seen else {})
            last = str(branch[last].get("parent_id"))
        seen.update(branch)
        if any(str(row.get("deleted")).lower() == "true" for row in branch.values()):
            log.skip("deleted conversation", f"{rows.name}:{line}")
            seen.difference_update(key for key, row in branch.items() if "weight" not in row)
        elif branch:
            yield line, {"messages": list(branch.values())[::-1]}
