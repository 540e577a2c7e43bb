"""Benchmark the chain layer: python -m scripts.benchmark_chain [--quick] [--device cuda]

Peers that are not installed are left out; `pip install ".[peers]"` brings all but torbi,
which loads only with torch 2.11 or older. Run nothing else on the machine meanwhile. The output
folder gets the tables, the raw figures and a chart.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import torch

from scripts.benchmarks import alone, peers, report
from scripts.benchmarks.contestants import PEERS
from scripts.benchmarks.inputs import KINDS

SECTIONS = ["peers", "tagger", "rate", "methods", "growth", "start-up"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--scores", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--fresh", type=int, default=3, help="how many shapes to draw at random")
    parser.add_argument("--quick", action="store_true", help="random scores, and fewer shapes")
    options = parser.parse_args()
    device, output = options.device, options.output
    output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    results: dict[str, list[peers.Row]] = {}

    def record(title: str, rows: Iterable[peers.Row]) -> None:
        """Write everything so far, so that a run that is cut short leaves its results."""
        results[title] = list(rows)
        tables = [f"## {name}\n\n{report.markdown(table)}\n" for name, table in results.items()]
        (output / "chain.md").write_text("\n".join([f"# {report.hardware(device)}\n", *tables]))
        (output / "chain.json").write_text(json.dumps(results, indent=1))
        print(tables[list(results).index(title)], flush=True)

    if "peers" in options.sections:
        shapes = (
            peers.SHAPES[3:5] if options.quick else peers.SHAPES + peers.fresh_shapes(options.fresh)
        )
        shapes = shapes + peers.GPU_SHAPES if device == "cuda" else shapes
        kinds = ["random"] if options.quick else options.scores
        rows = [row for kind in kinds for row in peers.race(shapes, kind, device, options.peers, 5)]
        record("Milliseconds", peers.pivot(rows, "ms"))
        record("Peak megabytes", [r for r in peers.pivot(rows, "MB") if r["scores"] == "random"])
        record("Times faster (geometric means)", peers.speedups(rows))
        report.draw_chart(rows, report.hardware(device), output / "speed.png")
    method_shapes = [(32, 128, 17)] if options.quick else [(1, 30, 9), (32, 128, 17), (16, 64, 128)]
    sections = {
        "tagger": ("A BiLSTM tagger's step", alone.tagger(device)),
        "rate": ("Dense rate", alone.dense_rate(device)),
        "methods": ("Every method and loss", alone.methods(method_shapes, device)),
        "growth": ("Growth", alone.growth(device)),
        "start-up": ("Start-up", alone.start_up(device)),
    }
    for name, (title, lazy_rows) in sections.items():
        if name in options.sections:
            record(title, lazy_rows)


if __name__ == "__main__":
    main()
