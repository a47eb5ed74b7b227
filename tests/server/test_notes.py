"""A server with notes, as OpenAI's own client meets it."""

from concurrent.futures import ThreadPoolExecutor

import chatting
import pytest
from handbook import own_cache, write_handbook  # noqa: F401

import mlxgpt
from mlxgpt.retrieval.prompt import NOT_IN_NOTES

from .serving import CHAT, serving


@pytest.fixture
def served(own_cache, tmp_path):  # noqa: F811
    notes = mlxgpt.Notes(write_handbook(tmp_path / "notes", ("md", "txt")))
    with serving(chatting.model(400), notes=notes) as server:
        yield server


def test_a_reply_is_that_of_chat_and_has_its_sources_streamed_or_not(served):
    chat, create = (
        mlxgpt.chat(served.model, notes=served.notes),
        served.client.chat.completions.create,
    )
    for question in ("Where can staff park?", "What does it cost?", "Who was Bach?"):
        expected = chat.send(question, max_tokens=30)
        fields = dict(model="any", messages=chat.messages[:-1], max_tokens=30)
        whole, chunks = create(**fields), list(create(**fields, stream=True))
        assert whole.choices[0].message.content == expected
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
        assert whole.sources == chunks[0].sources == chat.sources
        assert [source["heading"] for source in chat.sources[:1]] in ([], ["The office > Parking"])
    assert expected == NOT_IN_NOTES


def test_clients_at_once_each_get_their_own_sources(served):
    def heading(word):
        body = dict(messages=chatting.turns(word), max_tokens=1)
        return served.ask(body, CHAT)[1]["sources"][0]["heading"].partition(" > ")[2]

    words = ["Parking", "Visitors", "Sickness", "Holidays"] * 2
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(heading, words)) == words


def test_a_conversation_without_a_question_is_refused(served):
    status, body = served.ask(dict(messages=[{"role": "system", "content": "Be."}]), CHAT)
    assert status == 400 and "user" in body["error"]["message"]
