"""The public names are those of the reference, and no others."""

import importlib
import inspect
import pkgutil

import matrix_online as mo

SPACES = (mo, mo.rotations, mo.experimental)


def test_nothing_is_public_by_accident():
    for space in (*SPACES, mo.density, mo.pca):
        visible = {name for name in vars(space) if not name.startswith("_")}
        visible |= {m.name for m in pkgutil.iter_modules(space.__path__) if m.name[0] != "_"}
        assert visible - {"density", "pca", "sklearn"} == set(getattr(space, "__all__", []))


def test_every_public_name_is_in_the_reference_with_an_example(request):
    reference = (request.config.rootpath / "docs" / "api.md").read_text(encoding="utf-8")
    reference = reference.replace("`mo.", "`matrix_online.")
    for space in (*SPACES, importlib.import_module("matrix_online.sklearn")):
        for name in space.__all__:
            if not inspect.ismodule(value := getattr(space, name)):
                assert f"| `{space.__name__}.{name}` | " in reference
                assert ">>> " in value.__doc__, name
