"""Narrow a JSON schema, or refuse it, so that all that llguidance then allows fits it."""

import json
from collections.abc import Iterator
from typing import Any

from mlxgpt.errors import MlxgptError
from mlxgpt.records import Json

HOLDING_SCHEMAS = ["items", "prefixItems", "additionalItems", "additionalProperties"]
HOLDING_SCHEMAS += ["anyOf", "allOf", "oneOf"]
NAMING_SCHEMAS = ["properties", "patternProperties", "$defs", "definitions"]
MOST_LEVELS = 100  # of nesting
LARGEST_EXACT = 2**53  # llguidance holds every number as a float.
# Its formats allow a year 0, February 29 in any year, and a leap second in any minute.
YEAR, FOURS = r"([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])", "(0[48]|[2468][048]|[13579][26])"
DATE = rf"({YEAR}-(02-([01]\d|2[0-8])|(0[13-9]|1\d)-\d\d)|(\d\d{FOURS}|{FOURS}00)-02-29)"
TIME = r"\d\d:\d\d:[0-5]"
FORMAT_PATTERNS = {"date": f"^{DATE}", "time": f"^{TIME}", "date-time": f"^{DATE}.{TIME}"}


def refusal(reason: str) -> MlxgptError:
    return MlxgptError(
        f"A reply cannot be guaranteed to fit this schema. {reason:.300}. Remove or change that."
    )


def enforceable(schema: Json) -> Json:
    """A copy for llguidance. What it would take, but not fully enforce, is refused here."""
    if not isinstance(schema, dict):
        raise MlxgptError(f"The schema is {schema!r:.60}. Give a JSON schema, as a dictionary.")
    try:
        copy: Json = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise MlxgptError(f"The schema is not JSON: {error}. Correct it.") from None
    for value in values_in(copy):
        match value:
            case {"minProperties": int(least) | float(least)} if least > 1:
                raise refusal("minProperties above 1 cannot be enforced, since keys may repeat")
            case int() | float() if abs(value) > LARGEST_EXACT:
                raise refusal(f"The number {value!s:.30} is too large to be held exactly")
    close_objects(copy)
    for part in [*subschemas(copy)]:
        pattern = FORMAT_PATTERNS.get(str(part.get("format")))
        if pattern and isinstance(part.setdefault("allOf", []), list):
            part["allOf"].append({"pattern": pattern})
    return copy


def values_in(value: object) -> Iterator[object]:
    """Every value within one of JSON. It is an error if they are nested too deeply."""
    pending = [(value, 0)]
    while pending:
        item, level = pending.pop()
        if level > MOST_LEVELS:
            raise MlxgptError(f"That JSON is nested over {MOST_LEVELS} levels deep. Flatten it.")
        yield item
        if isinstance(item, dict | list):
            inner = item.values() if isinstance(item, dict) else item
            pending += ((each, level + 1) for each in inner)


def require_shallow(value: object) -> None:
    for _ in values_in(value):
        pass


def subschemas(schema: Json) -> Iterator[Json]:
    """The schema and those within it, but not a constant that looks like one."""
    pending: list[Any] = [schema]
    while pending:
        if isinstance(part := pending.pop(), list):
            pending += part
        elif isinstance(part, dict):
            yield part
            pending += map(part.get, HOLDING_SCHEMAS)
            for name in NAMING_SCHEMAS:
                pending += part[name].values() if isinstance(part.get(name), dict) else ()


def close_objects(schema: Json) -> None:
    """Allow only the listed properties, unless the schema says otherwise.

    JSON Schema allows any others by default, and a small model invents them until it is cut off.
    Where schemas are combined, one may list what another lacks, so those stay as they are.
    """
    parts = list(subschemas(schema))
    shapes = {"properties", "required", "items", "anyOf", "$ref", "const", "enum"}
    for keys in (part.keys() for part in parts):
        if keys & {"allOf", "oneOf"} or (keys & {"anyOf", "$ref"} and len(keys & shapes) > 1):
            return
    for part in parts:
        listed, required = part.get("properties"), part.get("required", [])
        if not (isinstance(listed, dict) and isinstance(required, list)):
            continue
        wants_others = any(str(name) not in listed for name in required)
        if not (wants_others or part.keys() & {"patternProperties", "minProperties"}):
            part.setdefault("additionalProperties", False)
