"""python -m baton._report report|trace RUN_DIR OUTPUT STATUS_JSON"""

import json
import sys
from pathlib import Path

from baton._logs import DamagedLogError
from baton._report.page import render_page
from baton._report.run import read_run
from baton._report.trace import trace_text


def main(kind: str, run_dir: Path, output: Path, status: str) -> int:
    if output.exists() and not output.is_file():
        print(f"{output} is not a regular file. --output names another file to write", file=sys.stderr)
        return 2
    partial = Path(f"{output.resolve()}.partial")
    try:
        run = read_run(run_dir, json.loads(status))
        with partial.open("w", encoding="utf-8") as stream:
            stream.writelines(render_page(run) if kind == "report" else trace_text(run))
        partial.replace(output.resolve())
    except DamagedLogError as error:
        print(f"{error}. Remove that line", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"{error}. --output names another file to write", file=sys.stderr)
        return 2
    finally:
        if partial.exists():
            partial.unlink()
    print(output)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4]))
