"""The benchmarks' command line. docs/performance.md has their methods."""

import argparse
import json
import subprocess
from typing import Any

import delta
import long_tail
import scale
import staleness
import stall
import step
import update
from jobs import PROGRAMS

SIMULATED_GPUS = {"simulated-64": "64", "simulated-1024": "1024"}
QUICK_ROLLOUT_CASES = "long-tail", *SIMULATED_GPUS
ROLLOUT_CASES = *QUICK_ROLLOUT_CASES, "staleness"
COLUMNS = "case", "baton_s", "floor_s", "peer", "peer_s"


def program_rows(name: str, *arguments: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(subprocess.check_output([PROGRAMS / name, *arguments]))
    return rows


def rollout_rows(case: str, device: str, overrides: list[str]) -> list[dict[str, Any]]:
    if case in SIMULATED_GPUS:
        return program_rows("baton-bench-schedules", "--gpus", SIMULATED_GPUS[case])
    if case == "staleness":
        return staleness.measure(device, overrides)
    return [long_tail.measure(device, overrides)]


def print_table(rows: list[dict[str, Any]]) -> None:
    print(f"{'case':28}{'Baton ms':>10}{'floor ms':>10}{'/ floor':>9}{'peer ms':>10}{'/ peer':>9}  peer")
    for row in rows:
        line = f"{row['case']:28}{1000 * row['baton_s']:10.2f}"
        for other in row["floor_s"], row["peer_s"]:
            line += " " * 19 if other is None else f"{1000 * other:10.2f}{row['baton_s'] / other:9.2f}"
        print(f"{line}  {row['peer'] or ''}".rstrip())
        for name, value in row.items():
            if name not in COLUMNS:
                print(
                    f"    {name}: {json.loads(json.dumps(value), parse_float=lambda x: round(float(x), 4))}"
                )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    benchmarks = parser.add_subparsers(dest="name", required=True)
    updates = benchmarks.add_parser("update", help="a whole weight update")
    updates.add_argument(
        "--case", choices=update.CASES | update.LARGE_CASES, action="append", help="default: all of 1 GB"
    )
    stalls = benchmarks.add_parser("stall", help="how long an update stops the engine")
    stalls.add_argument("--case", choices=["shadow"], action="append")
    stalls.add_argument("--gb", type=float, action="append", help="the model's size; default: 0.1, 1 and 4")
    steps = benchmarks.add_parser("step", help="a whole RL step, beside TRL's")
    steps.add_argument("--case", choices=step.CASES, action="append", help="default: all")
    steps.add_argument("--pairs", type=int, default=3, help="how often each side runs, with a new seed")
    rollouts = benchmarks.add_parser("rollout", help="partial rollouts against the synchronous schedule")
    rollouts.add_argument("--case", choices=ROLLOUT_CASES, action="append", help="default: all but staleness")
    for benchmark in updates, rollouts, steps:
        benchmark.add_argument("overrides", nargs="*", metavar="key=value", help="as in `baton run`")
    for benchmark in updates, rollouts, stalls, benchmarks.add_parser("kernels", help="each kernel alone"):
        benchmark.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    deltas = benchmarks.add_parser("delta", help="the bytes that real Adam steps send between hosts")
    deltas.add_argument("--case", choices=delta.CASES, action="append", help="default: all")
    scales = benchmarks.add_parser("scale", help="an update round of many workers that have no engine")
    scales.add_argument("--case", choices=scale.CASES, action="append", help="default: all")
    for benchmark in benchmarks.choices.values():
        benchmark.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.name == "delta":
        rows = [delta.measure(case) for case in options.case or delta.CASES]
    elif options.name == "scale":
        rows = [scale.measure(case) for case in options.case or scale.CASES]
    elif options.name == "stall":
        rows = [stall.measure(size, options.device) for size in options.gb or stall.GIGABYTES]
    elif options.name == "step":
        rows = [step.measure(case, options.pairs, options.overrides) for case in options.case or step.CASES]
    elif options.name == "kernels":
        rows = program_rows("baton-bench-kernels", "--device", options.device)
    elif options.name == "rollout":
        cases = options.case or QUICK_ROLLOUT_CASES
        if set(cases) <= set(SIMULATED_GPUS) and (options.overrides or options.device != "cpu"):
            parser.error("a simulated case takes no device and no overrides")
        rows = [row for case in cases for row in rollout_rows(case, options.device, options.overrides)]
    else:
        rows = [
            update.measure(case, options.device, options.overrides)
            for case in options.case or (update.CASES if options.device == "cpu" else ["dense"])
        ]
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
