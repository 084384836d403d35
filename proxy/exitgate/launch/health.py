"""Metrics on the places that a rulebook comes from. The supervisor knows these, and no gate process does."""

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from exitgate.launch.watch import RulebookWatch
from exitgate.text.printable import printable


def families() -> list[GaugeMetricFamily]:
    return [
        GaugeMetricFamily(
            "exitgate_include_up", "1 if an included file's text is in force.", labels=["file"]
        ),
    ]


class SourceMetrics(Collector):
    def __init__(self, watch: RulebookWatch) -> None:
        self._watch = watch

    def collect(self) -> list[GaugeMetricFamily]:
        (includes,) = found = families()
        for path, fault in self._watch.policy.team_faults.items():
            includes.add_metric([printable(str(path))], fault is None)
        return found
