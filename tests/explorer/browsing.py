"""Open the explorer's page with Playwright, and read what it shows."""

from contextlib import contextmanager

import numpy as np
import pytest
import small_runs

from mlxgpt import reference

SETTLED = "main[aria-busy=false]:not(:has([aria-busy=true]))"
ODDS = "#candidates button .figure:nth-child(4), #candidates .others .figure"


@contextmanager
def opened(browser, url, **settings):
    """Whatever a test does, the page must raise nothing and ask for nothing from elsewhere."""
    faults, own = [], url.partition("?")[0]
    with browser.new_context(**{"reduced_motion": "reduce", "locale": "en"} | settings) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * small_runs.PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog) or dialog.dismiss())
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(url)
        yield settled(page)
    assert not faults


def settled(page):
    """Every answer has come, and is drawn."""
    page.wait_for_function("selector => document.querySelector(selector)", arg=SETTLED)
    return page


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def as_numbers(shown):
    return [float(text.replace("−", "-").replace(",", "").strip("<%")) for text in shown if text]


def numbers(page, selector):
    return as_numbers(texts(page, selector))


def ids_shown(page):
    return [int(id) for id in texts(settled(page), "#token-choices small")]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def odds_of(logits, temperature):
    """In percent: of the ten likeliest tokens, and of all the others."""
    probs = 100 * np.sort(reference.softmax(logits / temperature))[::-1]
    return pytest.approx([*probs[:10], probs[10:].sum()], abs=0.06)


def assert_softmax_shown(page, logits, temperature):
    assert numbers(settled(page), ODDS) == odds_of(logits, temperature)
