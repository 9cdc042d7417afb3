"""Fits the value network's head: ridge regression on labelled questions, and on differences within pairs.

Labels alone teach a head that long is hard. A pair says that a reworded or padded question keeps its score and that a
really harder one gains a step, which is the comparison that the reward makes. The probe for solvability is another
ridge regression, which a logistic one turns into probabilities.
"""

from dataclasses import dataclass

import numpy as np

STEP = 0.5
"""What a harder variant should gain: half the range of the labels."""
PAIR_WEIGHT = 2.0
PENALTY = 0.75
"""For each feature, after it is standardised."""
FOLDS = 5
TIED_SHARE = 0.98
"""The tolerance is the gain that this share of held-out, equally hard variants stay below."""


@dataclass(frozen=True)
class Pairs:
    differences: np.ndarray
    """A variant's features less those of its question."""
    harder: np.ndarray
    families: np.ndarray
    """Which question each is a variant of. A family is held out as a whole."""

    def only(self, chosen: np.ndarray) -> Pairs:
        return Pairs(self.differences[chosen], self.harder[chosen], self.families[chosen])


def fit(states: np.ndarray, targets: np.ndarray, pairs: Pairs) -> tuple[np.ndarray, float]:
    """The difficulty's weight and bias."""
    from sklearn.linear_model import Ridge

    centre, spread = states.mean(0), states.std(0) + 1e-6
    ridge = Ridge(alpha=PENALTY * states.shape[1], fit_intercept=False).fit(
        np.concatenate([states - centre, pairs.differences]) / spread,
        np.concatenate([targets - targets.mean(), STEP * pairs.harder]),
        np.concatenate([np.ones(len(states)), np.full(len(pairs.harder), PAIR_WEIGHT)]),
    )
    weight = (ridge.coef_ / spread).astype(np.float32)
    return weight, float(targets.mean() - centre @ weight)


def held_out_gains(states: np.ndarray, targets: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Each variant's gain in score, by a head that has not seen its family."""
    gains = np.zeros(len(pairs.harder))
    for fold in range(FOLDS):
        held = pairs.families % FOLDS == fold
        gains[held] = pairs.differences[held] @ fit(states, targets, pairs.only(~held))[0]
    return gains


def tolerance(gains: np.ndarray, pairs: Pairs) -> float:
    return max(0.01, float(np.quantile(gains[~pairs.harder], TIED_SHARE)))


def fit_probe(states: np.ndarray, solvable: np.ndarray, families: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The weight and bias of the log-odds of being solvable, and each probability with its family held out."""
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    centre, spread = states.mean(0), states.std(0) + 1e-6
    scaled, targets = (states - centre) / spread, solvable - solvable.mean()
    ridge = Ridge(alpha=PENALTY * states.shape[1], fit_intercept=False)
    held_out = cross_val_predict(ridge, scaled, targets, cv=PredefinedSplit(families % FOLDS))[:, None]
    odds = LogisticRegression(class_weight="balanced").fit(held_out, solvable)
    weight = (odds.coef_.item() * ridge.fit(scaled, targets).coef_ / spread).astype(np.float32)
    return weight, float(odds.intercept_.item() - centre @ weight), odds.predict_proba(held_out)[:, 1]
