"""Finding the kernel, and doing without it."""

import os
import shutil

import pytest

import matrix_online as mo
from matrix_online._backend import kernel
from tests.support import data
from tests.support.checking import close


@pytest.mark.skipif(
    os.name != "posix" or not shutil.which("c++") or "_MATRIX_ONLINE_KERNEL" in os.environ,
    reason="no kernel is expected",
)
def test_with_a_compiler_the_install_has_a_kernel():
    """Otherwise a broken build would only make the other tests of this folder skip."""
    assert kernel.describe() == f"native, {kernel.instruction_sets()[0]}"
    assert kernel.instruction_sets()[-1] == "baseline"


@pytest.fixture
def reloaded():
    def forget():
        for cached in (kernel._installation_fault, kernel.instruction_sets, kernel._library):
            cached.cache_clear()

    with kernel.use("baseline"):
        forget()
        yield
        forget()


def refuses_native(reason):
    assert reason in kernel.describe()
    with pytest.raises(ValueError, match=f'method="native" cannot be used.*{reason}'):
        mo.run(mo.Squint(2, method="native"), data.WORKED)
    with pytest.raises(ValueError, match=reason):
        mo.gibbs([[1, 0], [0, 0]], method="native")


def test_without_the_kernel_auto_is_right_and_native_says_why(monkeypatch, tmp_path, reloaded):
    monkeypatch.setenv("_MATRIX_ONLINE_KERNEL_FOLDER", str(tmp_path))
    refuses_native("17 compiler")
    close(mo.gibbs([[1, 0], [0, 0]]), [[0.731059, 0], [0, 0.268941]])


def test_a_damaged_library_is_reported(monkeypatch, tmp_path, reloaded):
    (tmp_path / "baseline_float.so").write_text("not a library")
    monkeypatch.setenv("_MATRIX_ONLINE_KERNEL_FOLDER", str(tmp_path))
    refuses_native("does not load")


@pytest.mark.parametrize("version", [(0, 1), (1, 9), None])
def test_a_kernel_that_jaxlib_cannot_take_is_not_registered(
    version, needs_kernel, monkeypatch, reloaded
):
    monkeypatch.setattr(kernel, "_jaxlib_ffi_version", lambda: version)
    refuses_native("of XLA's interface")
