"""The package installs with pip, and runs outside the checkout on its own dependencies alone."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

pytestmark = [pytest.mark.installs, pytest.mark.timeout(1800)]

ASK_FOR_NATIVE = (
    "import matrix_online as mo; mo.run(mo.Squint(2, method='native'), [[[1, 0], [0, 0]]])"
)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs the Python of one new environment, in a folder of its own, and returns the output."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)

    def run(*arguments, fails=False, **variables):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
        command = [folder / "venv" / "bin" / "python", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


def install_and_play(python, target, **variables):
    python("-m", "pip", "uninstall", "--yes", "matrix-online")
    python("-m", "pip", "install", "--no-compile", target, **variables)
    assert "scikit-learn" not in python("-m", "pip", "list")
    learners = json.loads(python("-m", "matrix_online", "--json"))["learners"]
    assert len(learners) >= 5
    assert all(0 < score["regret"] <= score["bound"] for score in learners.values())


@pytest.fixture
def git_url(tmp_path, request):
    """A new repository with the last commit's files. pip's clone of a shallow one never ends."""
    folder = tmp_path / "repository"
    archive = subprocess.check_output(["git", "archive", "HEAD"], cwd=request.config.rootpath)
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "--force", "."], ["commit", "-q", "-m", "Test"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def test_a_wheel_that_is_built_from_a_git_url(python, git_url, tmp_path):
    """pip installs a git URL by way of such a wheel, so one build of the kernel tests both."""
    strict = {"SKBUILD_CMAKE_DEFINE": "KERNEL_STRICT=ON"}
    python("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, git_url, **strict)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "matrix_online/py.typed" in names
    assert all(name.startswith("matrix_online") for name in names)

    install_and_play(python, wheel)
    assert "native" in python("-m", "matrix_online", "--version")
    python("-c", ASK_FOR_NATIVE)


def test_the_checkout_with_no_compiler(python, tmp_path, request):
    install_and_play(python, request.config.rootpath, CXX=str(tmp_path / "missing"))
    assert "JAX only" in python("-m", "matrix_online", "--version")
    assert "Install a C++17 compiler" in python("-c", ASK_FOR_NATIVE, fails=True)
