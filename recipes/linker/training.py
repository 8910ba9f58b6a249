"""Train the edge scorer and the two calibrators.

The edge scorer's inputs depend on its own earlier outputs, so it is trained on-policy, as in DAgger: worker processes
link new simulated movies with recent weights, while the main process trains on the recorded batches. A movie is held
out when it is linked, so the later ones also train the calibrators.

The batches of one movie are so alike that the network would memorise them. So each is used only once, and a shuffle
buffer spreads them over many updates.
"""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from dropscope.link.adaptive.calibration import get_calibrator_path
from dropscope.link.adaptive.network.edge_scorer import EDGE_SCORER_PATH
from dropscope.models.array_model import save_array_model
from recipes.linker.architecture import CALIBRATOR_CARD, EDGE_SCORER_CARD, Weights, initialise_weights
from recipes.linker.calibrator import fit_calibrator
from recipes.linker.learner import Learner
from recipes.linker.rollout import CalibrationSample, Rollout, TrainingSample, collect_rollout
from recipes.linker.scenes.sampling import MovieDistribution, SceneMixture

MOVIE_COUNT = 4500
CALIBRATION_START = 2000  # In movies.
POLICY_LAG_MOVIES = 12  # It is fixed, so the workers' number and timing have no effect on the weights.

CANDIDATES_PER_UPDATE = 8000
SAMPLE_OVERHEAD_CANDIDATES = 700  # The fixed cost of a sample.
MAX_BUFFER_SIZE = 5000
BUFFER_GROWTH_PER_MOVIE = 2.5  # Early samples become stale quickly, since the policy then changes quickly.
BUFFER_SHRINKAGE_PER_MOVIE = 20  # Empties the buffer by the last movie.

TRAINING_SCENES = SceneMixture(
    depinning=0.33,
    advection=0.13,
    slow_rearrangement=0.08,
    fast_rearrangement=0.05,
    granular_bed=0.07,
    channel_flow=0.05,
    bubble_wake=0.02,
    crystal_creep=0.12,
    fluidised_bed=0.12,
    chaotic_mixing=0.01,
    brownian=0.02,
    dropout_probability=0.04,
)
TRAINING_MOVIES = MovieDistribution(TRAINING_SCENES, appearance_probability=0.32)

# The calibrators also see more of the movies that leave links in doubt.
AMBIGUOUS_SCENES = SceneMixture(depinning=0.22, advection=0.38, fast_rearrangement=0.15, chaotic_mixing=0.25)
AMBIGUOUS_SEEDS = range(100_000, 100_600)
AMBIGUOUS_WEIGHT = 7  # How often each of their samples counts.
CALIBRATION_NOISE_SD = 0.6


class Trainer:
    """The learner and its shuffle buffer."""

    def __init__(self) -> None:
        self.learner = Learner(initialise_weights())
        self._rng = np.random.default_rng(0)
        self._buffer: list[TrainingSample] = []

    def train_on_movie(self, samples: list[TrainingSample], index: int, movie_count: int) -> list[float]:
        """Buffer the `samples` of the movie `index`, train on the surplus, and return the loss of each update."""
        self._buffer += samples
        capacity = min(
            MAX_BUFFER_SIZE, BUFFER_GROWTH_PER_MOVIE * index, BUFFER_SHRINKAGE_PER_MOVIE * (movie_count - 1 - index)
        )
        losses = []
        while len(self._buffer) > capacity:
            losses.append(self.learner.update_weights(self._pop_minibatch()))
        return losses

    def _pop_minibatch(self) -> list[TrainingSample]:
        samples = []
        candidate_count = 0
        while self._buffer and candidate_count < CANDIDATES_PER_UPDATE:
            samples.append(self._buffer.pop(self._rng.integers(len(self._buffer))))
            candidate_count += len(samples[-1].is_correct) + SAMPLE_OVERHEAD_CANDIDATES
        return samples


def iterate_rollouts(executor: Executor, learner: Learner, movie_count: int) -> Iterator[Rollout]:
    """Yield the rollouts in the order of their seeds. Each uses the weights of `POLICY_LAG_MOVIES` movies earlier."""
    pending: deque[Future[Rollout]] = deque()
    for seed in range(movie_count):
        pending.append(executor.submit(collect_rollout, seed, TRAINING_MOVIES, learner.get_averaged_weights()))
        if len(pending) == POLICY_LAG_MOVIES:
            yield pending.popleft().result()
    for future in pending:
        yield future.result()


def train_edge_scorer(executor: Executor, movie_count: int) -> tuple[Weights, list[CalibrationSample]]:
    """Return the trained weights, and the calibration samples of the movies from `CALIBRATION_START` on."""
    trainer = Trainer()
    calibration_samples = []
    for index, rollout in enumerate(iterate_rollouts(executor, trainer.learner, movie_count)):
        losses = trainer.train_on_movie(rollout.training_samples, index, movie_count)
        print(f"movie {index}: losses {np.round(losses, 2)}", flush=True)
        if index >= CALIBRATION_START:
            calibration_samples += rollout.calibration_samples
    return trainer.learner.get_averaged_weights(), calibration_samples


def collect_calibration_samples(executor: Executor, weights: Weights) -> Iterator[CalibrationSample]:
    """Link movies of `AMBIGUOUS_SCENES` with the edge scorer's final `weights`."""
    link_movie = partial(collect_rollout, distribution=MovieDistribution(AMBIGUOUS_SCENES), weights=weights)
    for rollout in executor.map(link_movie, AMBIGUOUS_SEEDS):
        yield from rollout.calibration_samples


def save_calibrators(samples: list[CalibrationSample]) -> None:
    """Fit a calibrator to each type of frame pair in `samples`, and replace the bundled files."""
    for has_informative_appearance in False, True:
        selected = [sample for key, sample in samples if key == has_informative_appearance]
        weights = fit_calibrator(selected, CALIBRATION_NOISE_SD)
        save_array_model(get_calibrator_path(has_informative_appearance), CALIBRATOR_CARD, weights)


def limit_threads() -> None:
    """Make this process single-threaded, so that the number of cores has no effect on the weights."""
    os.environ["DROPSCOPE_THREADS"] = "1"
    threadpool_limits(1)
    torch.set_num_threads(1)


def main() -> None:
    """Train all three networks, and replace the bundled files."""
    limit_threads()
    worker_count = min(os.process_cpu_count(), POLICY_LAG_MOVIES)
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), limit_threads) as executor:
        weights, calibration_samples = train_edge_scorer(executor, MOVIE_COUNT)
        calibration_samples += AMBIGUOUS_WEIGHT * list(collect_calibration_samples(executor, weights))
    save_array_model(EDGE_SCORER_PATH, EDGE_SCORER_CARD, weights)
    save_calibrators(calibration_samples)
