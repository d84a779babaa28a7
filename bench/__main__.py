"""The benchmarks' command line. docs/performance.md has their methods."""

import argparse
import json
import subprocess
from typing import Any

import update


def kernel_rows(device: str) -> list[dict[str, Any]]:
    command = [str(update.PROGRAMS / "baton-bench-kernels"), "--device", device]
    rows: list[dict[str, Any]] = json.loads(subprocess.check_output(command))
    return rows


def print_table(rows: list[dict[str, Any]]) -> None:
    print(f"{'case':28}{'Baton ms':>10}{'floor ms':>10}{'/ floor':>9}{'peer ms':>10}{'/ peer':>9}  peer")
    for row in rows:
        line = f"{row['case']:28}{1000 * row['baton_s']:10.2f}"
        for other in row["floor_s"], row["peer_s"]:
            line += " " * 19 if other is None else f"{1000 * other:10.2f}{row['baton_s'] / other:9.2f}"
        print(f"{line}  {row['peer'] or ''}".rstrip())


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    benchmarks = parser.add_subparsers(dest="name", required=True)
    updates = benchmarks.add_parser("update", help="a whole weight update")
    updates.add_argument("--case", choices=update.CASES, action="append", help="default: all")
    updates.add_argument("overrides", nargs="*", metavar="key=value", help="for the job, as in `baton run`")
    for benchmark in updates, benchmarks.add_parser("kernels", help="each kernel alone"):
        benchmark.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
        benchmark.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.name == "kernels":
        rows = kernel_rows(options.device)
    else:
        rows = [
            update.measure(case, options.device, options.overrides) for case in options.case or update.CASES
        ]
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print_table(rows)


if __name__ == "__main__":
    main()
