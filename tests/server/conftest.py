"""Servers of tiny random models."""

import chatting
import needs
import pytest

from .serving import TOOL_TEMPLATE, serving


@pytest.fixture(scope="module")
def served():
    """Its template has no tools, and its context is too long for a test to fill."""
    with serving(chatting.model(100_000)) as server:
        yield server


@pytest.fixture(scope="module")
def with_tools():
    with serving(chatting.model(2000, TOOL_TEMPLATE)) as server:
        yield server


@pytest.fixture
def openai():
    return needs.module("openai")
