"""The results of one sample that an experiment tabulates and compares. `Assay.collect_metrics` returns them."""

from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from dropscope.core.statistics import compute_median_interval, compute_wilson_interval
from dropscope.core.types import FloatArray


class Interval(NamedTuple):
    """An estimate and its 95% confidence interval. NaN stands for an unknown value."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One result of one sample. `table`, `channel` and `name` identify it across samples."""

    table: str
    """The experiment's table that holds it: "growth" is written to growth.csv, and titles a section of the report."""
    channel: str
    """With the sample, the key of its row in that table."""
    name: str
    """Its column in that table, ending in its unit."""
    label: str
    """A short title for axes, without the channel and the unit."""
    unit: str = ""
    is_fraction: bool = False
    """Whether it is shown as a percentage."""
    is_logarithmic: bool = False
    """Whether it is plotted on a logarithmic axis and compared as a ratio."""

    def compute_interval(self) -> Interval:
        """Compute the sample's value and its sampling uncertainty."""
        raise NotImplementedError

    def describe_sample(self) -> str:
        """State what the value rests on, such as "12 of 40 single cells"."""
        raise NotImplementedError

    def to_columns(self) -> dict[str, float]:
        """Convert the metric to its cells in the sample's row."""
        value, low, high = self.compute_interval()
        return {self.name: value, f"{self.name}_low": low, f"{self.name}_high": high}


@dataclass(frozen=True, kw_only=True)
class Proportion(Metric):
    """A count over a total, with a Wilson interval."""

    is_fraction: bool = True
    count: int
    total: int
    denominator: str
    """What `total` counts, in the plural: "live single cells"."""
    total_name: str
    """The column of `total`, such as "cell_count"."""

    @override
    def compute_interval(self) -> Interval:
        return Interval(*map(float, compute_wilson_interval(self.count, self.total)))

    @override
    def describe_sample(self) -> str:
        return f"{self.count:,} of {self.total:,} {self.denominator}"

    @override
    def to_columns(self) -> dict[str, float]:
        return {self.total_name: self.total} | super().to_columns()


@dataclass(frozen=True, kw_only=True)
class Distribution(Metric):
    """One value per track. The sample's value is their median, so `name` starts with "median_"."""

    values: FloatArray
    """Shape (n,). NaN is ignored."""

    @override
    def compute_interval(self) -> Interval:
        return Interval(*compute_median_interval(self.values[~np.isnan(self.values)]))

    @override
    def describe_sample(self) -> str:
        return f"{np.count_nonzero(~np.isnan(self.values)):,} tracks with a value"


@dataclass(frozen=True, kw_only=True)
class Estimate(Metric):
    """A value whose interval the assay computes itself."""

    interval: Interval
    sample: str = ""
    """What it rests on, with the count."""

    @override
    def compute_interval(self) -> Interval:
        return self.interval

    @override
    def describe_sample(self) -> str:
        return self.sample


@dataclass(frozen=True, kw_only=True)
class TimeCourse(Estimate):
    """A curve over time, whose last value is the estimate."""

    times_s: FloatArray
    """Since the first frame, shape (n,)."""
    values: FloatArray
    """Shape (n,)."""
