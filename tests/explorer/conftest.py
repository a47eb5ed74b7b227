"""A tiny model, Chromium, and the model's page in it."""

import needs
import pytest
from looked_into import saved, serving

from .browsing import opened


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("explorer") / "model")


@pytest.fixture(scope="module")
def browser():
    program = needs.program("chromium")
    with needs.module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, model):
    with serving(model.folder) as server, opened(browser, server.url) as page:
        yield page
