"""The shapes in which people bring examples, and what is in doubt among them."""

import json
import shlex
from pathlib import Path

import needs
import pytest
from chatting import turns, write_rows
from written import documents, write, write_all

from mlxgpt.data.dataset import TO_FINETUNE, read
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError

CASES = Path(__file__).parents[1] / "cases"
ASKED, RIGHT, WRONG = (
    "Where does the otter live?",
    "The otter lives by the marsh.",
    "WRONG: no otter exists.",
)
CHAT = {"messages": turns(ASKED, RIGHT)}
GREETED = {"prompt": turns("Hello.", "Good day.", ASKED), "chosen": RIGHT, "rejected": WRONG}


def found_in(path, **options):
    return read([path], Reading(**options), TO_FINETUNE)


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("split_folder_with_all", 24, {"prompt": ASKED, "completion": RIGHT}),
        ("conversations_with_thumbs_down.jsonl", 12, CHAT),
        ("text_already_in_chatml.jsonl", 24, CHAT),
        ("prompt_and_completion_as_messages.jsonl", 24, CHAT),
        ("parts_with_value_key.jsonl", 24, CHAT),
        ("messages_one_per_row_with_parents.jsonl", 24, CHAT),
        ("assistant_export_conversations.json", 12, CHAT),
        (
            "instruction_with_system_and_history.json",
            24,
            {
                "messages": turns(
                    "I saw a otter.",
                    "How nice.",
                    "Where does it live?",
                    RIGHT,
                    system="You are a park ranger.",
                )
            },
        ),
        ("preferences_beside_messages.jsonl", 24, GREETED),
        ("preferences_as_transcripts.jsonl", 24, GREETED),
        ("preferences_sharegpt.json", 24, GREETED | {"prompt": turns(ASKED)}),
        ("preferences_without_prompt.jsonl", 24, GREETED | {"prompt": turns(ASKED)}),
        (
            "questions_and_answers.xlsx",
            24,
            {"prompt": "What is 0 and 0?", "completion": "It is 0."},
        ),
    ],
)
def test_real_shapes(name, count, first):
    if name.endswith("xlsx"):
        needs.module("python_calamine")
    table = found_in(CASES / name)
    assert (len(table), table.rows[0].as_written()) == (count, first)
    assert table.kind is Kind.PREFERENCE or not any("WRONG" in row.text for row in table.rows)


@pytest.mark.parametrize(
    "row",
    [
        {
            "text": "<|im_start|>system\nbe<|im_end|>\n<|im_start|>user\nq<|im_end|>\n"
            "<|im_start|>assistant\na<|im_end|>\n<|endoftext|>"
        },
        {
            "text": "<|begin_of_text|>"
            + "".join(
                f"<|start_header_id|>{m['role']}<|end_header_id|>\n\n{m['content']}<|eot_id|>"
                for m in turns("q", "a", system="be")
            )
        },
        {"text": "<s>[INST] <<SYS>>\nbe\n<</SYS>>\n\nq [/INST] a </s>"},
        {"text": "<|system|>\nbe</s>\n<|user|>\nq</s>\n<|assistant|>\na</s>\n"},
        {
            "System": "be",
            "text": "<bos><start_of_turn>user\nq<end_of_turn>\n"
            "<start_of_turn>model\na<end_of_turn>",
        },
        {
            "prompt": "<|im_start|>system\nbe<|im_end|><|im_start|>user\nq<|im_end|>"
            "<|im_start|>assistant\n",
            "completion": "a<|im_end|>",
        },
        {"system_prompt": "be", "question": "q", "response": "a", "history": [], "label": "True"},
        {"messages": repr(turns("q", "a", system="be")), "weight": 1.0},
        {"messages": turns("q", system="be"), "completion": "a"},
        {
            "system": "be",
            "chat_messages": [
                {"sender": "human", "text": "q"},
                {"sender": "assistant", "text": "a"},
            ],
        },
    ],
)
def test_one_conversation_in_many_shapes(row, tmp_path):
    (found,) = found_in(write_rows(tmp_path / "a.jsonl", [row])).rows
    assert found.messages == turns("q", "a", system="be")


def test_one_message_in_each_row(tmp_path):
    tree = [
        ("a", None, "user"),
        ("b", "a", "assistant"),
        ("c", "b", "user"),
        ("d", "c", "assistant"),
        ("e", "c", "assistant"),
    ]
    rows = [dict(id=name, parent_id=parent, role=role, text=name) for name, parent, role in tree]
    first, second = found_in(write_rows(tmp_path / "a.jsonl", rows[::-1])).rows
    assert (first.messages, second.text) == (turns(*"abce"), "a\nc\nd")


def test_a_typed_end_token_goes_and_an_object_is_learned_as_json(tmp_path):
    said = ["a<|endoftext|>", "b</s>\n", "<|endoftext|> ends it", "c <s>d</s>", {"猫": [1]}]
    path = write_rows(tmp_path / "a.jsonl", [{"prompt": "q", "completion": text} for text in said])
    assert [row["completion"] for row in found_in(path).rows] == [
        "a",
        "b",
        *said[2:4],
        '{"猫": [1]}',
    ]
    assert found_in(path, verbatim=True).rows[0]["completion"] == said[0]
    assert documents(write_rows(path, [{"text": "<s>a<|endoftext|>"}])) == ["a"]


@pytest.mark.parametrize(
    ("row", "cause", "kind"),
    [
        (
            lambda n: {"prompt": "q", "completion": "a", "weight": 0.5},
            "`weight` is 0.5",
            Kind.COMPLETION,
        ),
        (
            lambda n: {"messages": turns("q", "a"), "label": "maths"},
            "`label` is 'maths'",
            Kind.CONVERSATION,
        ),
        (lambda n: {"text": "q", "label": n, "System": "be"}, "'System' changes", Kind.LABEL),
        (
            lambda n: {"question": "q", "choices": ["x", "y"], "answer": "B"},
            "'choices' changes",
            Kind.COMPLETION,
        ),
        (lambda n: {"text": f"q{n}", "Mood now": "ab"[n % 2]}, "could be labels", Kind.LABEL),
    ],
)
def test_a_column_in_doubt_is_an_error_whose_option_works(row, cause, kind, tmp_path):
    with pytest.raises(MlxgptError, match=cause) as caught:
        found_in(path := write_rows(tmp_path / "a.jsonl", map(row, range(8))))
    columns = shlex.split(str(caught.value).partition("--columns ")[2])[0].rstrip(".")
    assert found_in(path, columns=columns).kind is kind


def test_text_field_learns_plain_text_whatever_else_there_is(tmp_path):
    path = write(tmp_path / "a.csv", "text,label\nhi,1\nthere,0\n")
    assert list(found_in(path, text_field="text").sample()) == ["hi", "there"]


def test_examples_and_plain_text_are_not_mixed(tmp_path):
    write_all(tmp_path, {"a.csv": "text,label\nhi,1", "README.md": "About."})
    assert found_in(tmp_path).kind is Kind.LABEL
    write(tmp_path / "notes.txt", "notes")
    with pytest.raises(MlxgptError, match=r"a\.csv holds examples, and .*notes\.txt plain text"):
        found_in(tmp_path)


@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_a_table_in_a_text_file_is_text(tmp_path, name):
    content = "prompt\tcompletion\nq\ta\n"
    path = write(tmp_path / name, content)
    assert list(found_in(path).sample()) == [content]
    if name == "a.txt":
        assert isinstance(found_in(path, columns="prompt,completion"), Table)
    else:
        with pytest.raises(MlxgptError, match="--columns is for tables"):
            found_in(path, columns="prompt,completion")


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("a.json", (CASES / "messenger_export_result.json").read_text(), "'Mara'.*'name', 'type'"),
        ("a.json", json.dumps({"data": [{"text": "a"}]}, indent=1), "'data'"),
        ("a.json", "[1, 2]", "JSON list"),
        ("a.txt", '{"text": "a"}\n{"text": "b"}\n', "not prose"),
        ("a.txt", "<|im_start|>user\nq<|im_end|>\n", "not prose"),
        ("a.xml", "<a>b</a>", "is markup"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_not_understood_is_never_learned_as_prose(tmp_path, name, content, found):
    path = write(tmp_path / name, content)
    for reader in (found_in, documents):
        with pytest.raises(MlxgptError, match=found):
            reader(path)
    assert documents(path, verbatim=True) == [content]


JSON_REPLY = '{"from": "Ann", "content": "hi"}'
PREFERRED = {"prompt": turns("q", system="be"), "chosen": "a", "rejected": "b"}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (dict(prompt="q", context="c", response="a"), dict(prompt="q\n\nc", completion="a")),
        (dict(question="q", input="i", output="a"), dict(prompt="q\n\ni", completion="a")),
        (dict(prompt="q", completion=JSON_REPLY), dict(prompt="q", completion=JSON_REPLY)),
        (PREFERRED | dict(chosen=turns("q", "a"), rejected=turns("q", "b")), PREFERRED),
        (
            dict(
                input={"messages": PREFERRED["prompt"]},
                preferred_output=turns("", "a")[1:],
                non_preferred_output=turns("", "b")[1:],
            ),
            PREFERRED,
        ),
        (dict(text="<|user|>q<|assistant|>a", label=True), {"messages": turns("q", "a")}),
    ],
)
def test_no_part_of_a_row_is_lost(row, expected, tmp_path):
    assert found_in(write_rows(tmp_path / "a.jsonl", [row])).rows[0].as_written() == expected


def test_what_is_not_to_be_learned_is_counted(tmp_path):
    refused = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "a", "label": False},
    ]
    chats = [turns("q", "a"), refused, turns("q", "Ab1" * 70)]
    table = found_in(write_rows(tmp_path / "a.jsonl", [{"messages": chat} for chat in chats]))
    assert len(table) == 1 and list(table.log.skipped) == ["zero-weight row", "base64 row"]


def test_claudes_export_is_read_up_to_a_tool(tmp_path):
    said = [{"sender": s, "content": [{"type": "text", "text": s}]} for s in ("human", "assistant")]
    tool = {"sender": "assistant", "content": [{"type": "tool_use"}]}
    rows = [{"uuid": "", "chat_messages": chat} for chat in ([], [*said, said[0], tool])]
    (row,) = found_in(write_rows(tmp_path / "a.jsonl", rows)).rows
    assert row.messages == turns("human", "assistant")


def test_a_rare_first_label_is_in_doubt_and_either_option_works(tmp_path):
    path = write(
        tmp_path / "a.csv", "so so,meh\n" + "".join(f"n {n},{'ab'[n % 2]}\n" for n in range(8))
    )
    with pytest.raises(MlxgptError) as caught:
        found_in(path)
    options = [shlex.split(part)[0] for part in str(caught.value).split("--columns ")[1:]]
    assert [len(found_in(path, columns=option)) for option in options] == [8, 9]
