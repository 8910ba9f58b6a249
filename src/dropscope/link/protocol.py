"""The interface that every linker implements."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from dropscope.core.types import IntArray
from dropscope.link.objects import LinkConstraints, Links, Objects
from dropscope.link.settings import LinkSettings


@dataclass(frozen=True)
class LinkerOutput:
    """A linker's result for one position, by row of its `Objects`."""

    links: Links
    """Candidate links, including the pinned ones. They need not be one-to-one."""
    fused_rows: IntArray = field(default_factory=lambda: np.zeros(0, int))
    """The first row of each droplet that two others fused into."""


class Linker(Protocol):
    """A function that scores candidate links. `link_rows` selects among them and numbers the tracks."""

    def __call__(
        self, objects: Objects, constraints: LinkConstraints, pinned: Links, settings: LinkSettings
    ) -> LinkerOutput:
        """Compute the candidate links of one position.

        Parameters
        ----------
        objects
            The detections.
        constraints
            Which links may be proposed. Both ends of each pinned link are already excluded.
        pinned
            Links that the user confirmed, with probability 1.
        settings
            The method's parameters.
        """
