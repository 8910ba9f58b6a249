"""A discrete element model of soft discs with Coulomb friction on the plates.

Time is in integration steps. The dynamics are overdamped, so a force is expressed as the terminal speed that it causes.
"""

from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import ComplexArray, FloatArray, IntArray

STEPS_PER_BLOCK = 14  # Steps between updates of the neighbour list.
MOMENTUM = 0.95  # Real droplets have no inertia. Artificial momentum relaxes stiff contacts in fewer steps.
FILM_RANGE_DIAMETERS = 0.17  # The gap across which discs interact.
MAX_OVERLAP_DIAMETERS = 0.15  # The elastic force saturates here.


class ContactModel(NamedTuple):
    """Parameters of the forces between discs."""

    stiffness: float
    stiction: float
    """Relative excess of static over kinetic friction."""
    film_repulsion: float
    """Force across the oil film. A negative value is adhesion."""
    film_viscosity: float
    magnetic_coupling: complex
    """Attraction along the magnetic field, whose direction is half this number's argument."""


class Intruder(NamedTuple):
    """A disc with a prescribed velocity. A radius of 0 disables it."""

    centre: complex = 0j
    velocity: complex = 0j
    radius: float = 0.0


@compile_kernel
def integrate_block(
    positions: ComplexArray,
    velocity: ComplexArray,
    radius: FloatArray,
    pairs: IntArray,
    side: float,
    force: ComplexArray,
    friction: FloatArray,
    intruder: Intruder,
    model: ContactModel,
) -> ComplexArray:
    """Integrate `STEPS_PER_BLOCK` steps, and return each disc's displacement.

    Parameters
    ----------
    positions, velocity, radius
        The discs, each of shape (n,). `velocity` is updated in place.
    pairs
        Neighbour list, shape (pairs, 2).
    side
        Side of the periodic square.
    force, friction
        External force and kinetic friction on each disc, shape (n,).
    intruder
        A bubble that pushes the discs.
    model
        Parameters of the contacts.
    """
    initial_positions = positions
    positions = positions.copy()
    gain = 1 - MOMENTUM
    periods = (positions[pairs[:, 0]] - positions[pairs[:, 1]]) / side
    image_shift = side * (np.rint(periods.real) + 1j * np.rint(periods.imag))
    for step in range(STEPS_PER_BLOCK):
        trial_velocity = MOMENTUM * velocity + gain * force
        for pair in range(len(pairs)):
            i, j = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
            offset = positions[i] - positions[j] - image_shift[pair]
            contact_distance = radius[i] + radius[j]
            squared_distance = offset.real**2 + offset.imag**2
            if squared_distance < (contact_distance + FILM_RANGE_DIAMETERS) ** 2:
                distance = np.sqrt(squared_distance) + 1e-9
                overlap = min(contact_distance - distance, MAX_OVERLAP_DIAMETERS)
                normal = offset * (1 / distance)
                film_force = model.film_repulsion * normal - model.magnetic_coupling * normal.conjugate()
                elastic_force = normal * (model.stiffness * max(overlap, 0))
                impulse = film_force * (1 + overlap / FILM_RANGE_DIAMETERS) + elastic_force
                impulse += model.film_viscosity * (velocity[j] - velocity[i])
                trial_velocity[i] += impulse
                trial_velocity[j] -= impulse
        for i in range(len(positions)):
            offset = positions[i] - intruder.centre - intruder.velocity * step
            contact_distance = intruder.radius + radius[i]
            trial = trial_velocity[i]
            if intruder.radius > 0 and offset.real**2 + offset.imag**2 < contact_distance**2:
                overlap = min(contact_distance - abs(offset), MAX_OVERLAP_DIAMETERS)
                trial += offset * (model.stiffness * overlap / (abs(offset) + 1e-9))
            threshold = gain * friction[i] * (1 + model.stiction * (velocity[i] == 0))
            squared_speed = trial.real**2 + trial.imag**2
            velocity[i] = trial * (1 - threshold / np.sqrt(squared_speed)) if squared_speed > threshold**2 else 0
            positions[i] += velocity[i]
    return positions - initial_positions
