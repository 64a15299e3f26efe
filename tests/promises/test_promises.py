"""Programs and saved states from any release keep working. Never edit the recorded files."""

import inspect
import pkgutil

import flax.serialization
import jax
import pytest

import matrix_online as mo
from tests.promises import saved
from tests.promises.surface import LISTING, SPACES, surface
from tests.support.checking import close


def test_no_public_name_or_argument_is_gone():
    assert not set(LISTING.read_text().splitlines()) - surface()


def test_nothing_is_public_by_accident():
    unlisted = surface() - set(LISTING.read_text().splitlines())
    assert not unlisted, "if these are meant, run python -m tests.promises.record"
    for space in (*SPACES.values(), mo.density, mo.pca):
        visible = {name for name in vars(space) if not name.startswith("_")}
        visible |= {m.name for m in pkgutil.iter_modules(space.__path__) if m.name[0] != "_"}
        assert visible - {"density", "pca"} == set(getattr(space, "__all__", []))


def test_every_public_name_is_documented(request):
    reference = (request.config.rootpath / "docs" / "api.md").read_text(encoding="utf-8")
    for prefix, space in SPACES.items():
        for name in space.__all__:
            assert f"`{prefix}.{name}" in reference
            assert inspect.getdoc(getattr(space, name))


@pytest.mark.parametrize("name", saved.NAMES)
def test_a_state_of_format_1_opens_whole_and_goes_on(name):
    contents = flax.serialization.msgpack_restore((saved.FOLDER / f"{name}.msgpack").read_bytes())
    state = flax.serialization.from_state_dict(saved.blank(name), contents["state"])
    assert len(jax.tree.leaves(state)) == len(jax.tree.leaves(contents["state"]))
    seen = saved.go_on(name, state, contents["losses"])[1]
    for key, expected in contents["expected"].items():
        close(seen[key], expected, 1e-5, 1e-5)
