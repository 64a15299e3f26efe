import pytest


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Not here: these files share one program, which has a callback and so is never stored."""
