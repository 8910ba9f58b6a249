"""Each metric across the samples of an experiment."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray
from dropscope.droplets.assays.metrics import Interval, Metric
from dropscope.droplets.experiment.design import Design


@dataclass(frozen=True)
class MetricSeries:
    """One metric of one channel, in the samples that have it."""

    by_sample: dict[int, Metric]
    """By row of the sheet."""
    design: Design

    @property
    def metric(self) -> Metric:
        """The first sample's metric, for what all have in common."""
        return next(iter(self.by_sample.values()))

    @property
    def keys(self) -> dict[str, str]:
        """The cells that identify the metric in a table of statistics."""
        return {"table": self.metric.table, "channel": self.metric.channel, "metric": self.metric.name}

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The `value`, `low`, `high`, `condition` and `replicate` of each sample that has a value."""
        intervals = [metric.compute_interval() for metric in self.by_sample.values()]
        samples = pd.DataFrame(intervals, list(self.by_sample), list(Interval._fields), float)
        samples = samples.assign(condition=self.design.condition, replicate=self.design.replicate)
        return samples[np.isfinite(samples.value)]

    @cached_property
    def is_logarithmic(self) -> bool:
        """Whether statistics are computed on logarithms. A value of zero rules that out."""
        return self.metric.is_logarithmic and bool((self.samples.value > 0).all())

    @cached_property
    def replicates(self) -> pd.Series:
        """The mean of each condition and replicate, which is the unit of every test, on the scale of the statistics."""
        values = self.samples.value.transform(np.log) if self.is_logarithmic else self.samples.value
        return values.groupby([self.samples.condition, self.samples.replicate], sort=False).mean()

    def get_replicates(self, condition: str) -> pd.Series:
        """Get the `replicates` of one condition, by name. There may be none.

        Parameters
        ----------
        condition
            A category of `Design.condition`.
        """
        return self.replicates[self.replicates.index.get_level_values(0) == condition].droplevel(0)

    def restore_scale(self, values: FloatArray) -> FloatArray:
        """Convert from the scale of the statistics to the metric's. A difference of logarithms becomes a ratio.

        Parameters
        ----------
        values
            Of any shape.
        """
        return np.exp(values) if self.is_logarithmic else values


def group_metrics(metrics: Mapping[int, list[Metric]], design: Design) -> list[MetricSeries]:
    """Group the samples' metrics by table, name and channel.

    Parameters
    ----------
    metrics
        The metrics of each row of the sheet.
    design
        The experiment's design.
    """
    groups: dict[tuple[str, str, str], dict[int, Metric]] = {}
    for sample, sample_metrics in metrics.items():
        for metric in sample_metrics:
            groups.setdefault((metric.table, metric.name, metric.channel), {})[sample] = metric
    return [MetricSeries(by_sample, design) for by_sample in groups.values()]
