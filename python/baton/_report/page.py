"""A report as one HTML page that needs no network."""

from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import mean, median

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from baton._report import charts
from baton._report.run import Run
from baton._report.samples import find_extremes

_MOST_INCIDENTS = 200
_STEPS_IN_A_MEAN = 10


def render_page(run: Run) -> Iterator[str]:
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.filters["clock"] = lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S} UTC"
    figures = {
        "reward": charts.curves(run, "reward/mean", "reward/flat_groups", *_reward_parts(run)),
        "evaluation": charts.evaluations(run),
        "timeline": charts.timeline(run),
        "steps": charts.step_times(run),
        "phases": charts.update_phases(run),
        "mismatch": charts.curves(run, "logprob/mean_abs_diff", "off_policy/mean_abs_diff", unit="nats"),
        "lengths": charts.curves(run, "response/mean_tokens", unit="tokens"),
    }
    return environment.get_template("page.html").generate(
        name=run.folder.resolve().name,
        status=run.status,
        made=datetime.now(UTC).timestamp(),
        headlines=_headlines(run),
        figures={name: figure.to_plotly_json() for name, figure in figures.items() if figure.data},
        hidden_lanes=max(0, len(run.lanes.devices()) - charts.MOST_LANES),
        incidents=run.incidents[-_MOST_INCIDENTS:],
        all_incidents=len(run.incidents),
        samples=find_extremes(run),
        plotly=get_plotlyjs(),
    )


def _reward_parts(run: Run) -> list[str]:
    return sorted({name for row in run.steps for name in row if name.startswith("reward/of/")})


def _headlines(run: Run) -> dict[str, str]:
    def values(name: str) -> list[float]:
        return [row[name] for row in run.steps if row.get(name) is not None]

    headlines = {}
    if run.status["step"] is not None:
        headlines["Steps"] = f"{run.status['step']:,}"
    if rewards := values("reward/mean"):
        count = min(_STEPS_IN_A_MEAN, max(1, len(rewards) // 2))
        headlines["Reward, start → end"] = f"{mean(rewards[:count]):.2f} → {mean(rewards[-count:]):.2f}"
    for title, name in ("Median step", "time/step_s"), ("Median update", "time/update_s"):
        if seconds := values(name):
            headlines[title] = f"{median(seconds):.3g} s"
    if differences := values("logprob/mean_abs_diff"):
        headlines["Largest mismatch"] = f"{max(differences):.2g}"
    remedies = sum(each.kind in ("retry", "restart", "retire", "roll back") for each in run.incidents)
    return headlines | {"Recoveries": f"{remedies:,}"}
