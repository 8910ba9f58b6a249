"""The report's methods section: a paragraph for a paper, and every setting."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from dropscope.core.text import format_list
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.report.context import ReportContext
from dropscope.report.page import Block, Collapsible

CITATION = "Schlotheuber et al., bioRxiv 2025, doi:10.1101/2025.03.06.641128"


def build_methods_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the methods paragraph and the tables of settings and provenance.

    Parameters
    ----------
    context
        The run to report.
    """
    manifest = context.manifest
    yield " ".join([*_describe_detection(context), *_describe_linking(context), *_describe_assays(context)])
    yield Collapsible("Settings", _tabulate_values(manifest.settings.model_dump(mode="json")))
    provenance = {name: value for name, value in manifest.movie.info.items() if name != "times_s"}
    provenance |= {"fingerprint": manifest.movie.fingerprint, "model checksums": manifest.models}
    yield Collapsible("Movie and models", _tabulate_values(provenance))


def _describe_detection(context: ReportContext) -> Iterator[str]:
    roles = context.manifest.roles
    version = context.manifest.dropscope
    if context.manifest.settings.masks is None:
        yield f"Droplets were detected in the {roles.brightfield} channel with dropscope {version}."
    else:
        yield f"Droplets were taken from label images, and analysed with dropscope {version}."
    if roles.stain:
        yield f"Cells were counted in the {roles.stain} channel."
    else:
        yield f"Cells were counted in the {roles.brightfield} channel by a neural network."


def _describe_linking(context: ReportContext) -> Iterator[str]:
    if not context.has_multiple_frames:
        return
    settings = context.manifest.settings.link
    if settings.method == "paper":
        yield f"Droplets were linked by unbalanced optimal transport on position and appearance ({CITATION})."
    else:
        yield (
            f"Droplets were linked by their motion and learned appearance (after {CITATION}), with both models "
            "fitted to this movie and a probability for each link from message passing."
        )
    if settings.min_probability:
        yield f"Tracks were ended at links with a probability below {settings.min_probability:g}."


def _describe_assays(context: ReportContext) -> Iterator[str]:
    settings = context.manifest.settings
    if beadline_channels := settings.readout.beadline:
        yield (
            f"Relocation of {format_list(beadline_channels)} is the beadline's intensity over the droplet's background."
        )
        for criterion, channels in groupby(beadline_channels, settings.assay.describe_secretion_criterion):
            yield f"Secretors of {format_list(list(channels))} were called at {criterion}."
        yield "Their signal had to rise, unless it was saturated."
    if settings.assay.curves:
        yield (
            "Concentrations come from standard curves, and that of the empty droplets was subtracted. A rate is the "
            "mean over a track segment, from each frame's droplet volume and time."
        )
    if barcode_channels := settings.readout.barcode:
        if settings.link_by_barcode:
            usage = "was also used for linking, so this check is not independent"
        else:
            usage = "was not used for linking"
        yield (
            f"A link counted as wrong where {format_list(barcode_channels)} jumped by more than "
            f"{settings.assay.barcode_jump:.0%} of the first frame's range; barcode intensity {usage}."
        )
    for assay in select_assays(AssayInputs.from_manifest(context.manifest)):
        yield from assay.describe_methods(context.run)


def _tabulate_values(values: dict[str, object]) -> pd.DataFrame:
    """Flatten nested dictionaries into a table of dotted names and formatted values."""
    flattened = pd.json_normalize(values).iloc[0]
    return pd.DataFrame({"name": flattened.index, "value": [_format_value(value) for value in flattened]})


def _format_value(value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return "not set" if value is None or value == "" else str(value)
