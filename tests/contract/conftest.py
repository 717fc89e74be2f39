"""A file's tests share a sandbox, and one interpreter a language where they leave it as they found
it. A file that wants another sandbox defines its own `box`."""

import pytest

from contract.session import Session


@pytest.fixture(scope="module")
def box(module_api):
    return module_api.create("python")


@pytest.fixture(scope="module")
def python(box):
    return Session(box, "python")


@pytest.fixture(scope="module")
def node(box):
    return Session(box, "node")


@pytest.fixture(scope="module")
def bash(box):
    return Session(box, "bash")
