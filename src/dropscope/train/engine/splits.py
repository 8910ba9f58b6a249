"""Hold out whole experiments, images or tracks, so that nothing leaks from training into validation."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dropscope.core.types import IntArray


def assign_folds(groups: ArrayLike, fold_count: int = 5, labels: ArrayLike | None = None, seed: int = 0) -> IntArray:
    """Assign each example to a fold, by greedy stratified group k-fold.

    Parameters
    ----------
    groups
        Group of each example, shape (n,). A group is never split.
    fold_count
        Number of folds. With fewer groups, there are as many folds as groups.
    labels
        Class of each example, shape (n,). Each class is distributed as evenly as the groups allow.
    seed
        Seed for the order of groups of equal size.

    Returns
    -------
    IntArray
        Fold index of each example. Fold 0 is suitable as a validation set.
    """
    group = pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]
    label = np.zeros_like(group) if labels is None else pd.factorize(np.asarray(labels))[0]
    class_fractions = np.zeros((group.max() + 1, label.max() + 1))
    np.add.at(class_fractions, (group, label), 1)
    class_fractions /= class_fractions.sum(axis=0)
    shuffled = np.random.default_rng(seed).permutation(len(class_fractions))
    fold_fractions = np.zeros((min(fold_count, len(class_fractions)), class_fractions.shape[1]))
    fold = np.empty(len(class_fractions), int)
    # Largest group first, into the fold that holds the smallest fraction of its classes.
    for index in shuffled[np.argsort(-class_fractions.max(axis=1)[shuffled], kind="stable")]:
        fold[index] = np.argmin(fold_fractions @ (class_fractions[index] + 1e-9))
        fold_fractions[fold[index]] += class_fractions[index]
    # The largest group went to the first fold: number from the other end, so that it is trained on.
    return len(fold_fractions) - 1 - fold[group]
