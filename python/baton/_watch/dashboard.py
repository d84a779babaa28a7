"""What the watcher asks of each place that it writes to."""

from baton._logs import Row, figures_in


class Dashboard:
    """Its constructor checks the settings and changes nothing."""

    wants_history = False

    def open(self) -> str:
        """Returns where the user finds it."""
        raise NotImplementedError

    def show(self, step: int, t: float, figures: dict[str, float], *, is_evaluation: bool) -> None:
        raise NotImplementedError

    def note(self, event: Row) -> None:
        """Gets each new row of events.jsonl."""

    def close(self, succeeded: bool) -> None:
        raise NotImplementedError

    def show_step(self, row: Row, t: float) -> None:
        self.show(row["step"], t, figures_in(row), is_evaluation=False)

    def show_evaluation(self, row: Row) -> None:
        figures = {f"eval/{row['set']}/{name}": value for name, value in figures_in(row).items()}
        self.show(row["version"], row["t"], figures, is_evaluation=True)
