"""Turns the saved results into the tables and the plot of the docs.

A page marks a table as `<!-- results SUITE [TABLE] -->` .. `<!-- end -->`.
"""

import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks import registry, results_file, tables

ROOT = Path(__file__).parent.parent
_MAIN = ("AdaHedge", "Squint", "Tracking")
_BLOCK = re.compile(r"(<!-- results (\w+) ?(\w*) -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("benchmarks/*.md")]


def with_results(text: str) -> str:
    devices = results_file.load()

    def fill(block: re.Match[str]) -> str:
        suite, table = block[2], block[3] or block[2]
        measured = {name: results[suite] for name, results in devices.items() if suite in results}
        if suite == "crossovers":
            return f"{block[1]}{_accelerators(devices, is_main=table != 'others')}\n{block[4]}"
        parts = [
            _setting(entry["setting"])
            if table == "setting"
            else registry.tables()[table](entry["rows"])
            for entry in measured.values()
        ]
        if len(parts) > 1:
            parts = [f"On {name}:\n\n{part}" for name, part in zip(measured, parts, strict=True)]
        return block[1] + ("\n\n".join(parts) or "Not measured.") + "\n" + block[4]

    return _BLOCK.sub(fill, text)


def write_docs() -> None:
    for page in pages():
        page.write_text(with_results(page.read_text(encoding="utf-8")), encoding="utf-8")
    _plot().savefig(ROOT / "docs" / "performance.png", dpi=120)


def _setting(setting: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    host = f"Host: {setting['processor']}. Kernel: {setting['kernel']}"
    return f"Device: {setting['device']}. {host}. Versions: {versions}."


def _accelerators(devices: dict[str, Any], is_main: bool) -> str:
    """What `make accelerator` found: the manual's rows, or the others with the setting."""
    columns = {"cpu": "`run`, CPU", "parallel": "`run`, in blocks"}
    columns |= {"step": "`scan(step)`", "plain scan": "plain scan"}
    parts = []
    for entry in filter(None, (results.get("crossovers") for results in devices.values())):
        lines = [
            [r["learner"], r["dim"], *(r["us"].get(name, "") for name in columns)]
            for r in sorted(entry["rows"], key=lambda r: (r["learner"], r["dim"]))
            if "us" in r and (r["learner"] in _MAIN and r["dim"] in (16, 64, 256)) == is_main
        ]
        caption = f"{entry['setting']['device']}:" if is_main else _setting(entry["setting"])
        parts += [caption, tables.markdown(["learner", "d", *columns.values()], lines)]
    return "\n\n".join(parts)


def _plot() -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for device, results in results_file.load().items():
        rows = results.get("one_stream", {"rows": []})["rows"]
        for learner in dict.fromkeys(row["learner"] for row in rows):
            points = [(r["dim"], tables.speed_up(r)) for r in rows if r["learner"] == learner]
            axes.loglog(*zip(*points, strict=True), "o-", label=f"{learner}, {device}")
    axes.axhline(1, color="grey", linestyle="--", label="the fastest plain baseline")
    axes.set_xticks([4, 8, 16, 32, 64, 256], ["4", "8", "16", "32", "64", "256"])
    axes.minorticks_off()
    axes.set(xlabel="dimension d", ylabel="speed-up (higher is better)")
    axes.set_yticks([1, 3, 10, 30], ["1x", "3x", "10x", "30x"])
    axes.set_title("mo.run in float32")
    axes.legend(fontsize="small", ncols=2)
    return figure
