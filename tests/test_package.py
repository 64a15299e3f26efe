"""The package installs, and runs outside the checkout on its runtime dependencies alone."""

import json
import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.installs


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install(source, tmp_path, request):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    root, python = request.config.rootpath, tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", "venv")
    target = f"git+{root.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "-q", root)
        (target,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(target).namelist()
        assert "matrix_online/py.typed" in names
        assert all(name.startswith("matrix_online") for name in names)
    run(python, "-m", "pip", "install", "-q", target)
    assert "scikit-learn" not in run(python, "-m", "pip", "list")
    learners = json.loads(run(python, "-m", "matrix_online", "--json"))["learners"]
    assert len(learners) == 5
    assert all(0 < score["regret"] <= score["bound"] for score in learners.values())
