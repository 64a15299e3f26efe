"""The saved results: a folder for each kind of device, with a file for each suite."""

import datetime
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from benchmarks.timing import Row
from matrix_online._backend import kernel

FOLDER = Path(__file__).parent / "results"
_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "optax", "scikit-learn", "torch", "vqf", "ahrs")
_FITTERS = ("qiskit-experiments", "cvxpy")


def load() -> dict[str, Any]:
    """The results of each device, the CPU first."""
    return {
        device.name: {path.stem: json.loads(path.read_text()) for path in device.glob("*.json")}
        for device in sorted(FOLDER.iterdir(), key=lambda path: path.name != "cpu")
    }


def saved_rows(device: Any, suite: str, folder: Path = FOLDER) -> list[Row]:
    path = _path(device, suite, folder)
    return json.loads(path.read_text())["rows"] if path.exists() else []


def save(device: Any, suite: str, rows: list[Row], folder: Path = FOLDER) -> Path:
    path = _path(device, suite, folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    entry = {"setting": _describe(device), "rows": rounded(rows)}
    path.write_text(json.dumps(entry, indent=1) + "\n")
    return path


def rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda x: float(f"{float(x):.6g}"))


def _path(device: Any, suite: str, folder: Path) -> Path:
    return folder / re.sub(r"\W+", "-", device.device_kind.lower()) / f"{suite}.json"


def _describe(device: Any) -> dict[str, Any]:
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "date": datetime.date.today().isoformat(),
        "device": device.device_kind,
        "processor": f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores",
        "kernel": kernel.describe(),
        "versions": {"python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES + _FITTERS if name in installed},
    }
