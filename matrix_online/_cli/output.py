"""The table, the JSON object and the plot."""

import json
import math
from typing import Any

from matrix_online._cli.errors import UsageError
from matrix_online._cli.scores import Curve, Score
from matrix_online._cli.sources import Source, optional


def as_table(source: Source, scores: dict[str, Score]) -> str:
    lines = [f"{source.description}: {len(source.data):,} rounds, d = {source.dim}"]
    if source.table and source.table.left_out:
        lines.append(f"columns left out: {', '.join(map(repr, source.table.left_out))}")
    names = f"{'learner':<14}{'total loss':>13}{'regret':>13}{'bound':>13}"
    lines.append(f"{names}{'rounds/s':>12}{'steps/s':>12}  path")
    for name, s in scores.items():
        line = f"{name:<14}{s.loss:>13.6g}{s.regret:>13.5g}{s.bound:>13.5g}"
        for speed in (s.rounds_per_second, s.steps_per_second):
            line += f"{speed:>12,.{0 if speed >= 10 else 2}f}"
        skipped = f"  ({s.skipped} skipped)" if s.skipped else ""
        lines.append(f"{line}  {s.path}{skipped}")
    return "\n".join(lines)


def as_json(source: Source, scores: dict[str, Score]) -> str:
    def entry(score: Score) -> dict[str, Any]:
        shown = {
            k: x if k == "path" or math.isfinite(x) else None for k, x in score._asdict().items()
        }
        return shown | {"native": score.path in ("lanes", "kernel")}

    report = {"source": source.description, "rounds": len(source.data), "dim": source.dim}
    if source.table:
        report |= {"columns": source.table.columns, "left_out": source.table.left_out}
    return json.dumps(report | {"learners": {name.lower(): entry(s) for name, s in scores.items()}})


def save_plot(path: str, source: Source, curves: dict[str, Curve]) -> None:
    figure = optional("matplotlib.figure", "--plot").Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        (line,) = axes.plot(curve.rounds, curve.regret, label=name)
        axes.plot(curve.rounds, curve.bound, color=line.get_color(), linestyle="--", linewidth=1)
    axes.set(xlabel="round", ylabel="regret (solid) and its bound (dashed)")
    axes.set_title(source.description, parse_math=False)  # a file name may hold dollar signs
    figure.legend(loc="outside right center")
    try:
        figure.savefig(path, dpi=130)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {error}. Give --plot another FILE.png.") from None
