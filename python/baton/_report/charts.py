"""A report's charts, as Plotly's figures. Plotly reads some markup in names, so users' names are escaped."""

from collections import defaultdict
from html import escape

from plotly.graph_objects import Bar, Figure, Scatter

from baton._logs import figures_in
from baton._report.run import Run

MOST_LANES = 64
_MOST_SPANS = 20_000
_STEPS_IN_VIEW = 6
_MOST_MARKERS = 60
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#f0e442", "#332288"
_HOLDERS = {
    "engine generates": "#0072b2",
    "trainer trains": "#e69f00",
    "update": "#009e73",
    "sleep or wake": "#b0b7c0",
    "failed": "#d62728",
}
_PHASES = "pause", "flush", "restore", "copy", "finalize", "verify", "continue_generation", "sleep", "wake"
_STEP_PARTS = "rollout", "train", "update", "handover", "reward", "eval"


def curves(run: Run, *names: str, unit: str = "") -> Figure:
    figure = _figure("step", unit)
    for name in names:
        if any(row.get(name) is not None for row in run.steps):
            figure.add_trace(_line(name, {row["step"]: row.get(name) for row in run.steps}))
    return figure


def evaluations(run: Run) -> Figure:
    lines: dict[str, dict[int, float | None]] = defaultdict(dict)
    for (version, name), row in sorted(run.history.evaluations.items()):
        for metric, value in figures_in(row).items():
            if metric == "reward/mean" or metric.startswith("pass@"):
                lines[f"{name} {metric}"][version] = value
    return _figure("version", "").add_traces([_line(name, points) for name, points in lines.items()])


def step_times(run: Run) -> Figure:
    parts = {
        part: {row["step"]: row[key] for row in run.steps if row.get(key)}
        for part in _STEP_PARTS
        for key in [f"time/{part}_s"]
    }
    return _stacked(parts, "step")


def update_phases(run: Run) -> Figure:
    return _stacked({phase: run.phase_seconds.get(phase, {}) for phase in _PHASES}, "version")


def timeline(run: Run) -> Figure:
    devices = run.lanes.devices()[:MOST_LANES]
    held = defaultdict(list)
    for device in devices:
        for span in run.lanes.spans(device)[-_MOST_SPANS // len(devices) :]:
            held["failed" if span.failed else _holder(span.name)].append((device, span))
    figure = _figure("seconds since the run began", "")
    for holder, colour in _HOLDERS.items():
        if spans := held.get(holder):
            figure.add_bar(
                name=holder,
                orientation="h",
                y=[f"device {device}" for device, _ in spans],
                base=[span.start - run.began for _, span in spans],
                x=[span.end - span.start for _, span in spans],
                customdata=[(span.name, span.version, span.end - span.start) for _, span in spans],
                hovertemplate="%{customdata[0]}, version %{customdata[1]}: %{customdata[2]:.3f} s",
                marker={"color": colour, "line_width": 0},
            )
    figure.update_layout(barmode="overlay", hovermode="closest", height=150 + 26 * len(devices))
    figure.update_yaxes(categoryarray=[f"device {device}" for device in reversed(devices)], fixedrange=True)
    if len(commits := sorted(run.history.committed_at.values())) > _STEPS_IN_VIEW:
        figure.update_xaxes(range=[commits[-_STEPS_IN_VIEW - 1] - run.began, commits[-1] - run.began])
    return figure


def _holder(activity: str) -> str:
    named = {"generate": "engine generates", "train": "trainer trains"}
    return named.get(activity, "sleep or wake" if activity in ("sleep", "wake") else "update")


def _line(name: str, points: dict[int, float | None]) -> Scatter:
    mode = "lines" if len(points) > _MOST_MARKERS else "lines+markers"
    return Scatter(
        name=escape(name, quote=False), x=list(points), y=list(points.values()), mode=mode, line_width=1.5
    )


def _stacked(parts: dict[str, dict[int, float]], x_title: str) -> Figure:
    bars = [
        Bar(name=name, x=list(seconds), y=list(seconds.values()), marker={"color": colour, "line_width": 0})
        for (name, seconds), colour in zip(parts.items(), _COLOURS, strict=False)
        if seconds
    ]
    figure = _figure(x_title, "seconds").add_traces(bars).update_layout(barmode="stack", bargap=0)
    totals: dict[int, float] = defaultdict(float)
    for seconds in parts.values():
        for index, each in seconds.items():
            totals[index] += each
    if len(totals) > _MOST_MARKERS:
        # Start-up and recoveries would flatten all the others. A double click shows them whole.
        figure.update_yaxes(range=[0, 1.3 * sorted(totals.values())[len(totals) * 95 // 100]])
    return figure


def _figure(x_title: str, y_title: str) -> Figure:
    return Figure(
        layout={
            "template": "none",
            "height": 270,
            "margin": {"l": 64, "r": 12, "t": 8, "b": 44},
            "colorway": _COLOURS,
            "font": {"family": "system-ui, sans-serif", "size": 12},
            "hovermode": "x unified",
            "showlegend": True,
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "xaxis": {"title": x_title, "showgrid": False, "zeroline": False},
            "yaxis": {"title": y_title, "rangemode": "tozero", "zeroline": False, "automargin": True},
        }
    )
