"""Imports point one way, and the runtime needs only its declared dependencies."""

import ast
import sys
from pathlib import Path

import pytest

import matrix_online

PACKAGE = Path(matrix_online.__file__).parent
BASE = {"_linalg", "_core"}
MAY_IMPORT = {
    "_linalg": set(),
    "_core": {"_linalg", "chex"},
    "_runner": BASE | {"tqdm"},
    "density": BASE,
    "rotations": BASE,
    "pca": BASE,
    "experimental": BASE | {"density"},
    "_optax.py": BASE | {"density", "optax"},
    "_cli": BASE | {"density", "_runner"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).removeprefix("matrix_online.").split(".")[0]


def test_every_part_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert parts - {"__init__.py", "__main__.py"} == set(MAY_IMPORT)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    paths = [PACKAGE / part] if part.endswith(".py") else (PACKAGE / part).glob("*.py")
    used = {name for path in paths for name in imports(path)}
    assert used - sys.stdlib_module_names - {"jax", "numpy", part} <= MAY_IMPORT[part]
