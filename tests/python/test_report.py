"""`baton report`, as headless Chromium shows it, and `baton trace`."""

import json
import shutil
import subprocess
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from jobs import ROOT, baton
from watched_run import STEPS

from baton._report.lanes import Lanes

CHARTS = "reward", "evaluation", "timeline", "steps", "phases", "mismatch", "lengths"
MARKUP = (
    "\n</pre></script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
    "<a href='//example.invalid'>é &amp; {{ 7 * 7 }}</a><!-- 😀"
)
# Runs after the page's own scripts, and leaves what it finds where --dump-dom shows it.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const charts = all(".js-plotly-plot").map(chart => [chart.id, {
  drawn: chart.querySelectorAll(".trace path").length,
  legend: [...chart.querySelectorAll(".legendtext")].map(entry => entry.textContent),
  y: chart.data[0].y}]);
document.documentElement.dataset.found = JSON.stringify({
  title: document.title,
  state: document.querySelector(".state").textContent,
  header: document.querySelector("header").textContent,
  charts: Object.fromEntries(charts),
  incidents: all("#incidents tr").map(row => [...row.cells].slice(1).map(cell => cell.textContent)),
  best: all("#best td:first-child").map(cell => Number(cell.textContent)),
  worst: all("#worst td:first-child").map(cell => Number(cell.textContent)),
  texts: all("pre").map(each => each.textContent),
  foreign: all("img, a[href], a[*|href], script[src], link").length});
</script>"""


def in_chromium(page, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("there is no chromium")
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text() + PROBE)
    alone = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--no-first-run"]
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        *alone,
        f"--user-data-dir={tmp_path}/user",
    ]
    dom = subprocess.run(
        [*command, "--dump-dom", probed.as_uri()], capture_output=True, text=True, timeout=180
    )
    found = []

    class Root(HTMLParser):
        def handle_starttag(self, tag, attributes):
            found.extend(json.loads(value) for name, value in attributes if name == "data-found")

    Root().feed(dom.stdout)
    assert found, dom.stderr
    return found[0]


def report_of(run_dir, tmp_path):
    baton("report", run_dir, "-o", tmp_path / "report.html")
    return in_chromium(tmp_path / "report.html", tmp_path)


@pytest.fixture
def copy(watched_run, tmp_path):
    bulk = shutil.ignore_patterns("checkpoints", "wandb")
    return shutil.copytree(watched_run.run_dir, tmp_path / "a <b>run & é", ignore=bulk)


def rewrite(file, change):
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(row | change(row)) + "\n" for row in rows))


def test_an_ended_run(watched_run, tmp_path):
    page = report_of(watched_run.run_dir, tmp_path)
    assert page["state"] == "done"
    assert [name for name in CHARTS if not page["charts"][name]["drawn"]] == []
    assert page["charts"]["reward"]["y"] == list(watched_run.counted("reward/mean").values())
    assert {"engine generates", "trainer trains", "update", "failed"} < {
        *page["charts"]["timeline"]["legend"]
    }
    assert {"copy", "finalize", "verify"} < {*page["charts"]["phases"]["legend"]}
    assert {"rehearsed fault", "failure", "retry", "roll back"} <= {kind for kind, _ in page["incidents"]}
    saved = (watched_run.run_dir / f"samples/step-{STEPS}.jsonl").read_text().splitlines()
    rewards = [json.loads(line)["reward"] for line in saved]
    assert (page["best"][0], page["worst"][0]) == (max(rewards), min(rewards))


def test_a_live_run_shows_no_step_that_it_has_gone_back_on(watched_run, tmp_path):
    page = in_chromium(watched_run.run_dir.parent / "live.html", tmp_path)
    assert page["state"] == "running"
    assert page["charts"]["reward"]["y"] == watched_run.metric("reward/mean")[:2]


def test_markup_stays_text(copy, tmp_path):
    rewrite(copy / f"samples/step-{STEPS}.jsonl", lambda _: {"prompt": MARKUP, "response": MARKUP})
    rewrite(copy / "metrics.jsonl", lambda _: {f"reward/of/{MARKUP.strip()}": 1})
    failed = {"status": "failed", "message": MARKUP}
    rewrite(copy / "events.jsonl", lambda row: failed if row["event"] == "end" else {})
    page = report_of(copy, tmp_path)
    assert (page["title"], page["foreign"]) == (f"{copy.name} · Baton", 0)
    assert page["state"] == "failed"
    assert MARKUP in page["header"]
    assert set(page["texts"]) == {MARKUP}
    assert ["job failed", MARKUP] in page["incidents"]
    assert f"reward/of/{MARKUP.strip()}" in page["charts"]["reward"]["legend"]


def test_a_run_that_was_killed_as_it_began(copy, tmp_path):
    events = (copy / "events.jsonl").read_text()
    (copy / "events.jsonl").write_text(events[: events.index("\n") + 20])
    (copy / "metrics.jsonl").write_text("")
    (copy / "status.json").unlink()
    page = report_of(copy, tmp_path)
    assert (page["state"], page["charts"], page["texts"]) == ("killed", {}, [])


def test_a_run_that_followed_a_service_shows_its_own_rows(copy):
    (copy / "serve-resolved.yaml").touch()
    (copy / "serve-events.jsonl").touch()
    baton("trace", copy)
    assert f"step {STEPS}" in (copy / "trace.json").read_text()


def test_a_folder_of_format_1(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "run.json").write_text('{"format": 1}\n')
    (folder / "events.jsonl").write_text(
        '{"t": 1, "event": "step", "step": 1, "prompts": [4], "versions": [0, 0]}\n'
    )
    (folder / "metrics.jsonl").write_text('{"step": 1, "reward/mean": 0.25}\n')
    page = report_of(folder, tmp_path)
    assert (page["state"], page["charts"]["reward"]["y"]) == ("unfinished", [0.25])


@pytest.mark.parametrize("command", ["report", "trace"])
def test_bad_input_is_named_and_an_earlier_file_stays(copy, tmp_path, command):
    assert "not a run folder" in baton(command, ROOT / "docs", status=2).stderr
    assert "No such file" in baton(command, copy, "-o", tmp_path / "absent/file", status=2).stderr
    assert "not a regular file" in baton(command, copy, "-o", tmp_path, status=2).stderr
    (output := tmp_path / "output").write_text("earlier")
    (copy / "metrics.jsonl").write_text('{"step": 1}\nnonsense\n')
    assert "metrics.jsonl:2: " in baton(command, copy, "-o", output, status=2).stderr
    assert output.read_text() == "earlier"


def test_a_trace_has_one_lane_for_a_device_whose_slices_never_overlap(watched_run, copy):
    assert baton("trace", copy).stdout == f"{copy / 'trace.json'}\n"
    events = json.loads((copy / "trace.json").read_text())["traceEvents"]
    lanes = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    assert list(lanes) == ["job", "device 0"]
    slices = [event for event in events if event["ph"] == "X"]
    assert {each["tid"] for each in slices} == {lanes["device 0"]}
    assert all(0 <= first["dur"] <= second["ts"] - first["ts"] for first, second in pairwise(slices))
    trained = [each["dur"] / 1e6 for each in slices if each["name"] == "train"]
    assert trained == pytest.approx(watched_run.metric("time/train_s"), abs=0.05)
    order = [each["name"] for each in slices if each["args"]["version"] == STEPS]
    assert [name for name in order if name in ("train", "copy", "verify")] == ["train", "copy", "verify"]


def test_generation_gives_way_to_an_update_in_the_shadow():
    lanes = Lanes()
    worker = {"engine": 0, "worker": 0}
    for event in [
        {
            "t": 1,
            "event": "phase",
            "phase": "continue_generation",
            "status": "ok",
            "version": 0,
            "seconds": 1,
        },
        {"t": 4, "event": "phase", "phase": "copy", "status": "ok", "version": 1, "seconds": 2},
        {"t": 6, "event": "swap", "version": 1, "seconds": 1},
        {"t": 9, "event": "samples"},
    ]:
        lanes.note(event | worker)
    assert [span[:4] for span in lanes.spans(0)[1:]] == [
        (1, 2, "generate", 0),
        (2, 4, "copy", 1),
        (4, 5, "generate", 0),
        (5, 6, "swap", 1),
        (6, 9, "generate", 1),
    ]


def test_a_servers_other_devices_have_its_lane_and_a_trainers_device_does_not():
    lanes = Lanes()
    for device, held in enumerate(["engine_weights", "engine_weights", "trainer_weights"]):
        lanes.note({"t": 0, "event": "lease", "device": device, "held": [held]})
    copied = {"phase": "copy", "status": "ok", "version": 1, "seconds": 1, "engine": 0, "worker": 0}
    lanes.note({"t": 3, "event": "phase"} | copied)
    lanes.note({"t": 3, "event": "step", "step": 1, "trained": [1, 2]})
    assert [[span.name for span in lanes.spans(each)] for each in lanes.devices()] == [
        ["copy"],
        ["copy"],
        ["train"],
    ]
