"""Whatever else is in the engine, a request gets what NumPy would give it alone."""

import random

import mlx.core as mx
import numpy as np
import pytest
import tiny

from mlxgpt import MlxgptError, reference
from mlxgpt.config import SampleConfig
from mlxgpt.generation import batch, scheduler
from mlxgpt.generation.compiled import CompiledModel
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import Request, scoring
from mlxgpt.model import attention
from mlxgpt.model.build import weights_of

pytestmark = pytest.mark.usefixtures("on_cpu")

VOCAB = 31


def greedy(count):
    return SampleConfig(count, temperature=0)


def ids_of(count, seed):
    return random.Random(seed).choices(range(VOCAB), k=count)


@pytest.fixture
def small_limits(monkeypatch):
    """So that tiny texts are read in pieces, wait for each other, and make their caches grow."""
    for name, value in dict(MOST_ROWS=5, PIECE=6, WORTH_SHARING=4, BLOCK=4).items():
        monkeypatch.setattr(scheduler, name, value)
    monkeypatch.setattr(batch, "BLOCK", 4)


@pytest.fixture
def passes(monkeypatch):
    """The shape of every forward pass."""
    shapes, run = [], CompiledModel.hidden_states
    monkeypatch.setattr(
        CompiledModel, "hidden_states", lambda m, ids, c: shapes.append(ids.shape) or run(m, ids, c)
    )
    return shapes


@pytest.fixture(scope="module")
def llama():
    return tiny.random_model(tiny.config("llama", context=700, heads=4, kv_heads=2))[0]


def log_softmax(weights, config, ids):
    return np.log(reference.softmax(reference.logits(weights, config, ids)))


def assert_as_alone(request, weights, config):
    """Each token is where its request's own random number falls, in NumPy's distribution."""
    how, rng, window = request.config, random.Random(request.config.seed), request.prompt
    for place, token in enumerate(request.ids):
        if len(window) > config.context:
            window = window[-(config.context - config.context // 4) :]
        logs = log_softmax(weights, config, window)[-1]
        if request.top is not None:
            assert request.scores[place].log_prob == pytest.approx(logs[token], abs=1e-3)
            assert [id for id, _ in request.scores[place].top] == [*np.argsort(-logs)[:2]]
        if how.temperature == 0:
            assert logs[token] > logs.max() - 1e-4
        else:
            kept = logs >= np.sort(logs)[-(how.top_k or VOCAB)]
            probs = reference.softmax(np.where(kept, logs / how.temperature, -np.inf))
            assert probs[:token].sum() - 1e-4 <= rng.random() <= probs[: token + 1].sum() + 1e-4
        window = [*window, token]
    if request.targets and request.finish_reason != "cancelled":
        logs = log_softmax(weights, config, request.prompt)
        expected = [logs[position, token] for position, token in request.targets]
        np.testing.assert_allclose([s.log_prob for s in request.target_scores], expected, atol=1e-3)


def random_request(rng, earlier, context):
    start = rng.choice(earlier) if earlier and rng.random() < 0.6 else Request([])
    shared = (start.prompt + start.ids)[: rng.randrange(30)]
    prompt = (shared + ids_of(rng.randrange(1, 9), rng.random()))[:context]
    how = rng.choice([dict(temperature=0), dict(temperature=1.3), dict(temperature=0.7, top_k=5)])
    config = SampleConfig(rng.randrange(14), seed=rng.randrange(99), **how)
    first = rng.choice([len(prompt), len(prompt), rng.randrange(len(prompt))])
    targets = [(at, rng.randrange(VOCAB)) for at in range(first, len(prompt))]
    ends = rng.sample(range(VOCAB), 2)
    return Request(prompt, config, ends, targets=targets, top=rng.choice([None, None, 2]))


@pytest.mark.parametrize(
    ("family", "sizes", "memory"),
    [
        ("gpt2", dict(context=19), None),
        ("llama", dict(context=27, heads=4, kv_heads=2), 8000),  # which sends rows back to wait
        ("mlp", dict(context=17, window=4), None),  # whose state cannot be cut back
    ],
)
def test_rows_that_join_stop_and_are_cancelled_at_random(small_limits, family, sizes, memory):
    config, rng = tiny.config(family, **sizes), random.Random(1)
    model, weights = tiny.random_model(config)
    engine, requests, reported = Engine(model, memory=memory), [], set()
    while len(requests) < 60 or engine.busy:
        for _ in range(rng.choice([0, 0, 0, 1, 3]) * (len(requests) < 60)):
            requests.append(random_request(rng, requests, config.context))
            engine.add(requests[-1])
        if requests and rng.random() < 0.1:
            engine.cancel(rng.choice(requests[-6:]))
        reported |= {request for request in engine.step() if request.done}
        held = engine.batch.cache.nbytes * (len(engine.batch.rows) > 1)
        assert held + engine.scheduler.prefixes.nbytes <= (memory or 1e9)
    for request in requests:
        assert_as_alone(request, weights, config)
        assert (request in reported) == (request.finish_reason != "cancelled")
        assert request.finish_reason != "length" or len(request.ids) == request.config.max_tokens
    assert {request.finish_reason for request in requests} == {"stop", "length", "cancelled"}
    assert any(request.cached for request in requests)


def test_each_layer_may_have_a_mask_of_its_own():
    """A sliding window in one layer, against the same mask in a pass with no cache."""
    model, _ = tiny.random_model(tiny.config("llama", context=20))
    new_cache = model.new_cache

    def sliding(positions, keys):
        return attention.causal_mask(positions, keys) & (positions[:, None] - 3 < mx.arange(keys))

    def windowed(rows=1):
        cache = new_cache(rows)
        cache.layers[1].mask_rule = sliding
        return cache

    model.new_cache, texts = windowed, [ids_of(12, 0), ids_of(11, 1)]
    for request, ids in zip(Engine(model).run(map(scoring, texts)), texts, strict=True):
        x = model.blocks[0](model.tokens(mx.array([ids])))
        logits = model.lm_head(model.blocks[1](x, sliding(mx.arange(len(ids)), len(ids))))[0]
        expected = np.log(reference.softmax(np.array(logits)))[range(len(ids) - 1), ids[1:]]
        np.testing.assert_allclose([s.log_prob for s in request.target_scores], expected, atol=1e-4)


def test_a_batch_takes_one_pass_a_step(llama, passes):
    Engine(llama).finish([Request(ids_of(count, count), greedy(4)) for count in (6, 8, 7)])
    assert passes == [(3, 8)] + [(3, 1)] * 3


def test_others_gain_a_token_for_each_piece_of_a_long_prompt(llama):
    engine, short, long = (
        Engine(llama),
        Request([1], greedy(50)),
        Request(ids_of(600, 0), greedy(9)),
    )
    engine.add(short)
    engine.step()
    engine.add(long)
    assert [engine.step() for _ in range(3)] == [[short], [short], [short, long]]


def test_conversations_that_take_turns_each_keep_their_prefix(llama):
    engine, texts = Engine(llama), [ids_of(40 + n, n) for n in range(3)]
    for turn in range(3):
        for n, text in enumerate(texts):
            (request,) = engine.run([Request(text, greedy(3))])
            assert request.cached == (len(text) - 6 if turn else 0)
            assert request.ids == next(Engine(llama).run([Request(text, greedy(3))])).ids
            texts[n] = text + request.ids + ids_of(5, turn)
    assert len(engine.scheduler.prefixes.prefixes) == 3


def test_the_least_recently_used_prefix_makes_way(llama):
    one = scheduler.row_bytes(llama, 200)
    engine, texts = Engine(llama, memory=3.5 * one), [[n, *ids_of(199, n)] for n in range(4)]
    order = [0, 1, 2, 2, 1, 3, 1, 0]
    found = [next(engine.run([Request(texts[n], greedy(1))])).cached for n in order]
    assert found == [0, 0, 0, 199, 199, 0, 199, 0]


def test_what_prompts_share_is_read_once(llama, passes):
    shots = ids_of(200, 0)
    Engine(llama).finish([scoring([*shots, n, 1, 2, 3, 4], [204]) for n in range(6)])
    assert passes == [(1, 204), (5, 4)]


def test_an_engine_sees_weights_that_change():
    config = tiny.config("gpt2")
    (model, _), (other, weights) = tiny.random_model(config), tiny.random_model(config, seed=1)
    engine = Engine(model)
    engine.finish([before := Request([3, 4, 5], greedy(7))])
    model.load_weights(list(weights_of(other).items()))
    traces = [trace for trace in engine.compiled.traces.values() if trace]
    engine.finish([after := Request([3, 4, 5], greedy(7))])
    assert_as_alone(after, weights, config)
    assert after.ids != before.ids
    assert traces and all(trace in engine.compiled.traces.values() for trace in traces)


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_an_embedding_is_the_same_in_pieces_and_after_a_kept_prefix(small_limits, llama, pooling):
    engine, ids = Engine(llama), ids_of(21, 0)
    engine.finish([Request(ids[:15], greedy(1))])
    engine.finish([request := Request(ids, pooling=pooling)])
    vectors = np.array(llama.norm(llama.hidden_states(mx.array([ids])))[0])
    expected = vectors.mean(axis=0) if pooling == "mean" else vectors[-1]
    np.testing.assert_allclose(request.embedding, expected, atol=1e-4)


class Counting:
    """Allows token n in place n."""

    def __init__(self, breaks_at=None):
        self.count, self.breaks_at = 0, breaks_at

    def allowed(self):
        if self.count == self.breaks_at:
            raise MlxgptError("It broke.")
        return np.arange(VOCAB) == self.count

    def accept(self, token):
        self.count += 1

    @property
    def finished(self):
        return self.count == 5


def test_a_constraint_binds_its_own_row_and_its_failure_ends_no_other(llama):
    engine, config = Engine(llama), SampleConfig(9, seed=0)
    rows = [Request([2], config, constraint=c) for c in (Counting(), Counting(breaks_at=2), None)]
    for request in rows:
        engine.add(request)
    while engine.busy:
        engine.step()
    assert [request.finish_reason for request in rows] == ["stop", "error", "length"]
    alone = next(engine.run([Request([2], config)])).ids
    assert [request.ids for request in rows] == [[0, 1, 2, 3, 4], [0, 1], alone]
    with pytest.raises(MlxgptError, match="It broke"):
        engine.finish([Request([2], config, constraint=Counting(breaks_at=0))])


def test_an_interrupted_step_ends_its_requests_and_leaves_the_engine_usable(llama, monkeypatch):
    engine, request = Engine(llama), Request([1, 2], greedy(9))
    engine.add(request)
    engine.step()
    engine.step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attention, "rope_frequencies", interrupt)  # while a pass is being traced
        engine.compiled.traces = dict.fromkeys(engine.compiled.traces)
        engine.step()
    assert request.finish_reason == "error" and not engine.busy
    again, fresh = (next(e.run([Request([1, 2], greedy(9))])) for e in (engine, Engine(llama)))
    assert again.ids == fresh.ids


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("prompt", [[], [VOCAB], [-1], [0] * 701])
def test_a_prompt_that_cannot_be_read_is_refused_at_once(llama, prompt):
    with pytest.raises(MlxgptError):
        Engine(llama).add(Request(prompt, greedy(1)))


def test_spare_rows_of_the_table_are_neither_drawn_nor_listed(llama):
    (request,) = Engine(llama, 4).run([Request([1], SampleConfig(30, 9.0, seed=0), top=20)])
    assert set(request.ids) == {id for s in request.scores for id, _ in s.top} == {0, 1, 2, 3}


def test_a_row_that_overflows_fails_and_spoils_no_other():
    """In attention, a NaN reaches the earlier positions of its pass too, and so their cache."""
    model, _ = tiny.random_model(tiny.config("llama", tied_head=False))
    model.tokens.weight[7] = mx.nan
    engine, rows = Engine(model), [Request(ids, greedy(1)) for ids in ([1, 2, 7], [4, 5, 3])]
    for request in rows:
        engine.add(request)
    engine.step()
    (later,), (alone,) = (e.run([Request([1, 2, 4], greedy(1))]) for e in (engine, Engine(model)))
    assert later.ids == alone.ids
    assert [request.finish_reason for request in rows] == ["error", "length"]
    assert "NaN" in str(rows[0].error)
