"""A measured figure, and the target that it is held to."""

from dataclasses import dataclass
from statistics import median

#: Ours and each peer take turns this many times.
ROUNDS = 3


@dataclass
class Figure:
    measure: str
    #: One that ends in "/s" is better when higher; any other, when lower.
    unit: str
    ours: list[float]
    peer: str | None = None
    theirs: list[float] | None = None
    #: With a peer, how many times better than it we must be. Without one, a bound in `unit`.
    target: float | None = None

    @property
    def higher_is_better(self):
        return self.unit.endswith("/s")

    @property
    def ratio(self):
        """How many times better than the peer."""
        ratio = median(self.ours) / median(self.theirs)
        return ratio if self.higher_is_better else 1 / ratio

    @property
    def met(self):
        if self.target is None:
            return None
        if self.theirs:
            return self.ratio >= self.target
        return median(self.ours) >= self.target if self.higher_is_better else median(self.ours) <= self.target

    def row(self):
        peer = f"{self.peer}: {_spread(self.theirs, self.unit)}" if self.theirs else ""
        if self.target is None:
            target = ""
        elif self.theirs:
            target = f"{self.target:g}x"
        else:
            target = f"{'over' if self.higher_is_better else 'under'} {self.target:g} {self.unit}"
        verdict = {None: "", True: "met", False: "**short**"}[self.met]
        cells = [self.measure, _spread(self.ours, self.unit), peer, f"{self.ratio:.2f}x" if self.theirs else ""]
        return f"| {' | '.join([*cells, target, verdict])} |"


HEADER = "| Measure | Shunter | Peer | Ratio | Target | |\n|---|---|---|---|---|---|"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _spread(samples, unit):
    spread = f" ({_number(min(samples))} to {_number(max(samples))})" if len(samples) > 1 else ""
    return f"{_number(median(samples))} {unit}{spread}"
