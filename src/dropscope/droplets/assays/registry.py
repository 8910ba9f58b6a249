"""The list of all assays."""

from collections.abc import Sequence

from dropscope.droplets.assays.affinity.assay import AffinityAssay
from dropscope.droplets.assays.artefacts import ArtefactAssay
from dropscope.droplets.assays.barcodes.assay import BarcodeAssay
from dropscope.droplets.assays.digital.assay import DigitalAssay
from dropscope.droplets.assays.fate.assay import FateAssay
from dropscope.droplets.assays.geometry import GeometryAssay
from dropscope.droplets.assays.growth.assay import GrowthAssay
from dropscope.droplets.assays.intensities import IntensityAssay
from dropscope.droplets.assays.killing.assay import KillingAssay
from dropscope.droplets.assays.occupancy import OccupancyAssay
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.relocation import RelocationAssay
from dropscope.droplets.assays.secretion.assay import SecretionAssay
from dropscope.droplets.assays.single_cells import SingleCellAssay
from dropscope.droplets.assays.spillover.assay import SpilloverAssay
from dropscope.droplets.base_columns import BASE_DECLARATIONS, BEADLINE
from dropscope.droplets.schema import Declaration

ASSAYS: tuple[Assay, ...] = (
    GeometryAssay(),
    SpilloverAssay(),
    RelocationAssay(),
    IntensityAssay(),
    BarcodeAssay(),
    OccupancyAssay(),
    FateAssay(),
    KillingAssay(),
    SecretionAssay(),
    SingleCellAssay(),
    AffinityAssay(),
    DigitalAssay(),
    GrowthAssay(),
    ArtefactAssay(),
)
"""In order of execution within each phase."""


def select_assays(inputs: AssayInputs) -> list[Assay]:
    """Select the assays that apply to a run.

    Parameters
    ----------
    inputs
        The run's channels and settings.
    """
    return [assay for assay in ASSAYS if assay.get_channels(inputs)]


def resolve_declarations(inputs: AssayInputs) -> list[tuple[Declaration, Sequence[str]]]:
    """Pair each declaration that applies to a run with the channels that `<channel>` stands for in it.

    Parameters
    ----------
    inputs
        The run's channels and settings.
    """
    relocation_channels = inputs.readout.relocation_channels
    base = [(stage, relocation_channels if stage is BEADLINE else inputs.channels) for stage in BASE_DECLARATIONS]
    assays = [(assay.declaration, assay.get_channels(inputs)) for assay in ASSAYS]
    return [(declaration, channels) for declaration, channels in base + assays if channels]
