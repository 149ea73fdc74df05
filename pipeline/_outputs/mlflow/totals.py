"""What the sweep's own run needs to know of its results, gathered while they are read a part at a time."""

from collections import Counter

from marginbench._store.results import Results


class SweepTotals:
    """Counts of fold-solves, and the few configurations that must be read again for the exponents."""

    def __init__(self) -> None:
        self.planned = self.models = self.collapsed_configurations = 0
        self.statuses: Counter[str] = Counter()
        self._in_series: list[str] = []
        self._timed_last: tuple[str, list[str]] = ("", [])  # when, and which configuration

    def add(self, results: Results) -> None:
        """Count some configurations. The parts must come in the grid's order."""
        planned, rows = results.configurations, results.rows
        self.planned += int(planned["planned"].sum())
        self.statuses.update(rows["status"].tolist())
        self.models += int(rows["has_model"].sum())
        self.collapsed_configurations += rows.loc[rows["collapse"].notna(), "configuration"].nunique()
        self._in_series += planned.loc[planned["axis"].notna(), "configuration"].tolist()
        timed = rows.loc[rows["solve_seconds"].notna(), ["configuration", "finished"]].astype(object).fillna("")
        if len(timed) and (last := timed["finished"].max()) >= self._timed_last[0]:
            self._timed_last = (last, timed.loc[timed["finished"] == last, "configuration"].tolist()[-1:])

    def behind_exponents(self) -> set[str]:
        """The configurations of all series, and the one timed last, since a fit's notes compare it with that."""
        return {*self._in_series, *self._timed_last[1]}
