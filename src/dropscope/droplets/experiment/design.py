"""The design of an experiment, inferred from its sample sheet: conditions, replicates, controls and doses."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.text import format_list
from dropscope.core.warnings import QualityWarning

# Patterns are matched against a whole header or value, in lower case and with its words joined by single spaces.
_SUFFIX = r"s?( ?(id|no|nr|number|name|code))?"
REPLICATE_PATTERNS = (
    rf"(donor|patient|subject|individual|mouse|animal){_SUFFIX}",
    rf"(bio|biological) ?(replicate|rep){_SUFFIX}",
    rf"(experiment|exp|batch|date){_SUFFIX}",
    rf"((tech|technical) ?)?(replicate|rep|repeat){_SUFFIX}",
)
"""In order of priority: the movies of one donor are technical replicates."""
ANNOTATION_PATTERN = (
    rf"(note|comment|remark|description|operator|sample|well|chip|chamber|run|name|file|path|id|no){_SUFFIX}"
)
DOSE_PATTERN = r".*\b(doses?|conc|concentration)\b.*"
CONTROL_PATTERN = (
    r"(.* )?(control|ctrl|ctl)|none|no|false|un ?(treated|stimulated|stim)|vehicle|veh|dmso|mock|medium|media|pbs|"
    r"baseline|resting|naive|healthy|wt|wild ?type|neg|negative|blank|"
)
POSITIVE_CONTROL_PATTERN = r"pos(itive)? .*"
QUANTITY_PATTERN = r"^([\d.]+(?:[eE][+-]?\d+)?)\s*([pnuµμm](?=[Mg]))?(.*)$"
SI_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1.0}
MIN_DOSE_COUNT = 4
BLANK = "(blank)"


@dataclass(frozen=True)
class Design:
    """How the n samples of an experiment relate. Each series has one value per row of the sheet."""

    factors: pd.DataFrame
    """The sheet's columns that define conditions, as text."""
    condition: pd.Series
    """The name of each sample's combination of factors: an ordered categorical, with the control first."""
    contrasts: list[tuple[str, str]]
    """The (condition, reference) pairs to compare."""
    replicate: pd.Series
    """Samples with the same replicate and condition are averaged before any test."""
    replicate_column: str | None
    """None if each movie is a replicate of its own."""
    dose: pd.Series | None
    """Named as its factor."""
    dose_unit: str
    """Empty unless the sheet's cells state it."""
    warnings: list[QualityWarning]

    @property
    def dose_groups(self) -> pd.Series:
        """Each sample's values of the factors other than the dose, joined. They name its series of doses."""
        others = self.factors.drop(columns=[] if self.dose is None else [str(self.dose.name)])
        return pd.Series([", ".join(values) for values in others.to_numpy()], others.index)

    def describe(self) -> Iterator[str]:
        """Yield sentences that state the design, so that a wrong inference is seen."""
        if not self.contrasts:
            yield "The sheet has no two conditions, so nothing is compared."
            return
        yield f"Conditions are defined by {format_list(list(self.factors))}; the control is '{self.condition.min()}'."
        if self.replicate_column is None:
            yield "The sheet names no replicates, so each movie counts as an independent one."
        else:
            yield f"Each {self.replicate_column} is one replicate, and its movies of one condition are averaged."


def infer_design(
    sheet: pd.DataFrame, conditions: Sequence[str] = (), replicate: str | None = None, controls: Sequence[str] = ()
) -> Design:
    """Infer whatever is not given from the sheet's headers and values.

    Parameters
    ----------
    sheet
        From `read_sample_sheet`.
    conditions
        The columns to compare by.
    replicate
        The column that names the independent replicates.
    controls
        The values of the condition columns that the others are compared with.
    """
    text = sheet.map(_format_value)
    controls = list(map(_format_value, controls))
    replicate_column = _find_column(sheet, replicate) if replicate else _infer_replicate_column(text, conditions)
    names = [_find_column(sheet, name) for name in conditions] or _infer_factors(sheet, text, replicate_column)
    factors = text[list(dict.fromkeys(names))]
    if unknown := [value for value in controls if not (factors == value).any(axis=None)]:
        known = format_list(list(map(repr, pd.unique(factors.to_numpy().ravel())))) or "none"
        raise DropscopeError(f"No sample has the condition {unknown[0]!r} given as `control`. The sheet has {known}.")
    ranks = pd.DataFrame({name: _rank_levels(factors[name], controls) for name in factors}, index=sheet.index)
    labels = _label_conditions(sheet, factors)
    order = labels[ranks.sort_values(list(ranks)).index].unique()
    condition = labels.astype(pd.CategoricalDtype(order, ordered=True))
    replicates = text[replicate_column or "movie"]
    dose, dose_unit = _find_dose(factors)
    contrasts = _list_contrasts(ranks.groupby(condition).first()) if names else []
    warnings = [*_check_values(text[[*factors, replicates.name]]), *_check_replication(condition, replicates)]
    return Design(factors, condition, contrasts, replicates, replicate_column, dose, dose_unit, warnings)


def _format_value(value: object) -> str:
    if pd.isna(value) is True:
        return BLANK
    return f"{value:.12g}" if isinstance(value, float) else unicodedata.normalize("NFKC", str(value)).strip()


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, " ".join(re.findall(r"[^\W_]+", text.lower()))) is not None


def _find_column(sheet: pd.DataFrame, name: str) -> str:
    for column in sheet.columns:
        if column.casefold() == name.casefold():
            return column
    raise DropscopeError(f"The sample sheet has no column {name!r}. It has {', '.join(map(repr, sheet.columns))}.")


def _infer_replicate_column(text: pd.DataFrame, conditions: Sequence[str]) -> str | None:
    """Take the highest level of replication that varies, or else the highest that the sheet names."""
    names = text.columns.drop([_find_column(text, name) for name in conditions])
    candidates = [name for pattern in REPLICATE_PATTERNS for name in names if _matches(pattern, name)]
    return min(candidates, key=lambda name: text[name].nunique() == 1, default=None)


def _infer_factors(sheet: pd.DataFrame, text: pd.DataFrame, replicate_column: str | None) -> list[str]:
    """Take the columns that vary, except replicates, annotations and those that only identify samples or replicates."""
    names = [
        name
        for name in text.columns.drop(["movie", replicate_column], errors="ignore")
        if text[name].nunique() > 1
        if not any(_matches(pattern, name) for pattern in (*REPLICATE_PATTERNS, ANNOTATION_PATTERN))
    ]
    grouping = [name for name in names if not text[name].is_unique or _matches(DOSE_PATTERN, name)] or names[:1]
    if replicate_column is None:
        return grouping
    # A property of the donor, such as age, is a covariate if other columns vary within donors.
    within = [name for name in grouping if text[name].groupby(sheet[replicate_column]).nunique().max() > 1]
    return within or grouping


def _parse_quantities(values: pd.Series) -> tuple[pd.Series, str]:
    """Parse "10" or "1 µM" in the unit of the first non-zero value. Controls are 0, and all is NaN if units differ."""
    parts = values.str.extract(QUANTITY_PATTERN).fillna("")
    numbers = pd.to_numeric(parts[0], errors="coerce")
    numbers = numbers.mask(values.map(lambda value: _matches(CONTROL_PATTERN, value)), 0.0)
    units = parts[numbers > 0]
    if units[2].nunique() != 1:
        return numbers * np.nan, ""
    _, prefix, base = units.iloc[0]
    return (numbers * parts[1].map(SI_PREFIXES) / SI_PREFIXES[prefix]).rename(values.name), prefix + base


def _find_dose(factors: pd.DataFrame) -> tuple[pd.Series | None, str]:
    for name in sorted(factors.columns, key=lambda name: not _matches(DOSE_PATTERN, name)):
        dose, unit = _parse_quantities(factors[name])
        is_time = _matches(r".*\b(time|day|hour)s?\b.*", name)
        if dose.notna().all() and dose.nunique() >= MIN_DOSE_COUNT and not is_time:
            return dose, unit
    return None, ""


def _rank_levels(values: pd.Series, controls: Sequence[str]) -> pd.Series:
    """Rank a factor's values from 0: its control first, then by quantity, or else in the sheet's order."""
    quantities = dict(zip(values, _parse_quantities(values)[0].fillna(np.inf), strict=True))

    def get_sort_key(level: str) -> tuple[bool, bool, float]:
        is_control = _matches(CONTROL_PATTERN, level) and not _matches(POSITIVE_CONTROL_PATTERN, level)
        return level not in controls, not is_control, quantities[level]

    return values.map(sorted(values.unique(), key=get_sort_key).index)


def _label_conditions(sheet: pd.DataFrame, factors: pd.DataFrame) -> pd.Series:
    """Join each sample's values. With several factors, one that is a bare number or Boolean gets its header."""
    if factors.columns.empty:
        return pd.Series("all samples", sheet.index)
    needs_header = {name: factors.shape[1] > 1 and sheet[name].dtype.kind in "biuf" for name in factors.columns}
    parts = [f"{name} " + factors[name] if needs_header[name] else factors[name] for name in factors.columns]
    return pd.concat(parts, axis=1).agg(", ".join, axis=1)


def _list_contrasts(ranks: pd.DataFrame) -> list[tuple[str, str]]:
    """Pair each condition with those that have one factor at its control instead, or else with the first."""
    names = dict(zip(map(tuple, ranks.to_numpy()), ranks.index, strict=True))
    contrasts = []
    for key, name in list(names.items())[1:]:
        reference_keys = [(*key[:index], 0, *key[index + 1 :]) for index, rank in enumerate(key) if rank]
        references = [names[reference] for reference in reference_keys if reference in names] or [ranks.index[0]]
        contrasts += [(name, reference) for reference in references]
    return contrasts


def _check_values(text: pd.DataFrame) -> Iterator[QualityWarning]:
    for name, values in text.items():
        if (values == BLANK).any():
            yield QualityWarning(
                code="blank_sheet_values",
                message=f"The sheet's column '{name}' has empty cells, which form the group '{BLANK}'.",
                values={"column": str(name)},
            )
        levels = pd.Series(values.unique())
        if len(variants := levels[levels.str.lower().str.rstrip(".").duplicated(keep=False)]):
            yield QualityWarning(
                code="similar_sheet_values",
                message=f"The sheet's column '{name}' has {format_list(list(map(repr, variants)))}, which are "
                "separate groups. If they are one, spell them alike.",
                values={"column": str(name)},
            )


def _check_replication(condition: pd.Series, replicate: pd.Series) -> Iterator[QualityWarning]:
    counts = replicate.groupby(condition).nunique()
    if len(counts) > 1 and len(unreplicated := counts.index[counts == 1]):
        subject = "each condition" if len(unreplicated) == len(counts) else format_list(list(map(repr, unreplicated)))
        yield QualityWarning(
            code="single_replicate",
            message=f"There is only one replicate of {subject}, so those effects have no interval and no test. The "
            "cells of one sample are not independent replicates.",
            values={"condition_count": len(unreplicated)},
        )
