"""Imports point one way, and the runtime needs only its declared dependencies."""

import ast
import re
import sys
from pathlib import Path

import pytest

import matrix_online
from tests.support.zoo import CASES

PACKAGE = Path(matrix_online.__file__).parent
BASE = {"_backend", "_linalg", "_inputs", "_core", "_rules", "optax"}
MAY_IMPORT = {
    "_backend": {"optax"},
    "_linalg": {"_backend", "optax"},
    "_inputs": {"_backend", "_linalg", "chex"},
    "_core": {"_backend", "_linalg", "_inputs", "optax"},
    "_rules": BASE,
    "_runner": BASE | {"tqdm"},
    "density": BASE,
    "rotations": BASE,
    "pca": BASE,
    "experimental": BASE | {"density"},
    "_optax": BASE | {"density"},
    "_minimize": BASE | {"density"},
    "_saving": BASE,
    "sklearn.py": BASE | {"pca", "scipy", "sklearn"},
    "_cli": BASE | {"density", "_runner", "__version__"},
}


def sources(part):
    return [PACKAGE / part] if part.endswith(".py") else sorted((PACKAGE / part).rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removeprefix("matrix_online.").split(".")[0]


def test_every_part_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert parts - {"__init__.py", "__main__.py"} == set(MAY_IMPORT)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    used = {name for path in sources(part) for name in imports(path)}
    assert used - sys.stdlib_module_names - {"jax", "numpy", part} <= MAY_IMPORT[part]


@pytest.mark.parametrize("part", ["_runner", "_cli", "_optax", "_saving", "_minimize"])
def test_the_upper_layers_call_no_hook_of_a_learner(part):
    """They go through `_core/learner.py`."""
    kinds = {kind for case in CASES.values() for kind in type(case.learner).__mro__}
    hooks = {name for kind in kinds for name in vars(kind) if re.match("_[a-z]", name)}
    assert {"_update", "_screen"} <= hooks
    assert sources(part)
    for path in sources(part):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        assert not used & hooks, path
