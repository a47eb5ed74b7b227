"""A saved page holds no training text, unless it is asked to."""

import json
import re

import pytest
import small_runs
import tiny
from looked_into import saved
from small_runs import command

import mlxgpt
from mlxgpt.store.run import Run

from .browsing import opened, texts

DIARY = "Zanzibar owes Quillfeather 48213 pounds.\n" * 150


def answers_saved(model, folder, *options):
    result = command("explore", "--model", model, "--save", folder / "page.html", *options)
    assert result.exit_code == 0, result.stderr
    page = (folder / "page.html").read_text("utf-8")
    return json.loads(re.search('application/json">(.*?)</script>', page)[1])


def words_in(answers):
    """All but the arrays and digests, whose letters are random, and the keys."""
    words = json.dumps(answers, ensure_ascii=False)
    return re.sub(r'"(float32|vocabulary|instance)": "[^"]*"|"[a-z_]+":', "", words)


def unnamed(answers):
    return [label for label in answers["labels"] if re.fullmatch(r"#\d+", label)]


@pytest.fixture(scope="module", params=["gpt2", "none"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    text = small_runs.write_text(folder, DIARY)
    return small_runs.train(text, folder / "run", steps=3, split=request.param).run


def test_the_opening_the_samples_the_vocabulary_and_the_paths_stay_out(run, tmp_path):
    answers = answers_saved(run, tmp_path)
    words = words_in(answers)
    pieces = {word[at : at + 4] for word in DIARY.split() for at in range(len(word) - 3)}
    pieces = {piece for piece in pieces if not piece.isdigit()} | {'"48213', "␣48213"}
    assert [piece for piece in pieces if piece in words] == []
    assert answers["model"]["samples"] == [] and answers["model"]["training"]
    assert run.parent.name not in words and "text.txt" not in words


def test_the_words_of_a_prompt_that_was_typed_are_named(run, tmp_path):
    answers = answers_saved(run, tmp_path, "--prompt", DIARY[:30])
    for token in answers["trained"]["forward"]["tokens"]:
        assert answers["labels"][token["id"]] == token["label"]


def test_with_text_puts_it_all_in(run, tmp_path):
    answers = answers_saved(run, tmp_path, "--with-text")
    assert answers["model"]["prompt"].startswith("Zanzibar") and not unnamed(answers)
    assert answers["model"]["samples"][-1][1] == Run(run).history()[-1]["text"]
    assert command("explore", "--model", run, "--with-text").exit_code == 2


def test_the_page_says_what_it_leaves_out(browser, run, tmp_path):
    answers_saved(run, tmp_path)
    with opened(browser, (tmp_path / "page.html").as_uri()) as page:
        assert "shown by id" in page.text_content("#notice")
        assert "without them" in page.text_content("#samples-caption")
        assert texts(page, "#samples label") == []


def test_a_published_vocabulary_is_named_in_full(tmp_path):
    model = saved(tmp_path / "model", "gpt2")
    assert unnamed(answers_saved(model.folder, tmp_path))
    cached = mlxgpt.export(model.folder, tmp_path / "models--a--b" / "snapshots" / "0")
    assert not unnamed(answers_saved(cached, tmp_path))


def test_the_vocabulary_of_the_default_text_is_named_in_full(data_file, tmp_path):
    options = tiny.OPTIONS | dict(steps=1, vocab_size=400)
    run = mlxgpt.train(data_file("tinyshakespeare.txt"), out=tmp_path / "run", **options).run
    assert not unnamed(answers_saved(run, tmp_path))
