"""The package installs with pip, and runs outside the checkout on its own dependencies alone."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
JOBS = (ROOT / "tests" / "support" / "jobs.py").read_text(encoding="utf-8")
ASK_FOR_NATIVE = (
    "import matrix_online as mo; mo.run(mo.Squint(2, method='native'), [[[1, 0], [0, 0]]])"
)

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def python(tmp_path_factory):
    """Runs the Python of a new environment, in a folder of its own, and returns the output."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)

    def run(*arguments, fails=False, **variables):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
        environment["PIP_COMPILE"] = "false"  # a build's own environment needs no bytecode either
        command = [folder / "venv" / "bin" / "python", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A new repository with the last commit's files. pip's clone of a shallow one never ends."""
    folder = tmp_path_factory.mktemp("repository")
    archive = subprocess.check_output(["git", "archive", "HEAD"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "--force", "."], ["commit", "-q", "-m", "Test"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def install_and_do_each_job(python, url, *stream, **variables):
    python("-m", "pip", "install", url, **variables)
    assert "scikit-learn" not in python("-m", "pip", "list")
    learners = json.loads(python("-m", "matrix_online", "--json", *stream))["learners"]
    assert len(learners) >= 5
    assert all(0 < score["regret"] <= score["bound"] for score in learners.values())
    python("-c", JOBS)
    python("-m", "pip", "install", "matrix-online[sklearn]")  # adds only the extra
    python("-c", JOBS, "sklearn")


def test_the_jobs_hold_every_call_in_the_readmes_table():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    (table,) = re.findall(r"^\| job \|.*?\n\n", readme, re.MULTILINE | re.DOTALL)
    calls = set(re.findall(r"\b(?:mo|matrix_online)\.[\w.]*\w", table))
    assert "mo.run" in calls
    assert not {call for call in calls if call not in JOBS}


@pytest.mark.installs
def test_a_wheel(python, git_url, tmp_path):
    strict = {"SKBUILD_CMAKE_DEFINE": "KERNEL_STRICT=ON"}
    python("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, git_url, **strict)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "matrix_online/py.typed" in names
    assert all(name.startswith("matrix_online") for name in names)

    install_and_do_each_job(python, wheel.as_uri())
    assert "native" in python("-m", "matrix_online", "--version")
    python("-c", ASK_FOR_NATIVE)


@pytest.mark.installs
def test_a_git_url_with_no_compiler(python, git_url, tmp_path, monkeypatch):
    """The wheel above comes from the same URL, with a compiler."""
    rows = tmp_path / "rows.npy"  # too few for blocks, which take long to compile
    np.save(rows, np.random.default_rng(0).normal(size=(500, 3)) * [1, 10, 1])
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")  # one device, as most users have
    install_and_do_each_job(python, git_url, rows, CXX=str(tmp_path / "missing"))
    assert "JAX only" in python("-m", "matrix_online", "--version")
    assert "Install a C++17 compiler" in python("-c", ASK_FOR_NATIVE, fails=True)
