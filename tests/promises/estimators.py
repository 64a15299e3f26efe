"""The pickled `OnlinePCA`s: how each was fitted, and all that a user can read from one."""

import numpy as np

from matrix_online.sklearn import OnlinePCA
from tests.support import data

FEATURES = 6
OPTIONS = {
    "exact": {"solver": "exact"},
    "exact-follow": {"solver": "exact", "follow": True, "whiten": True},
    "sketch": {"solver": "sketch", "whiten": True},
    "sketch-follow": {"solver": "sketch", "follow": True},
    "exact-float32": {"solver": "exact"},
    "sketch-follow-float32": {"solver": "sketch", "follow": True},
    "exact-all-components": {"n_components": FEATURES},
    "exact-one-row": {},
    "exact-standardize": {"standardize": True, "n_components": 0.8},
}
ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "mean_",
    "var_",
    "n_components_",
    "n_samples_seen_",
    "n_features_in_",
)


def rows(name, count, seed):
    """A steady stream, with two directions that stand out."""
    axes = np.linalg.qr(data.gaussian((FEATURES, FEATURES), 9))[0]
    centred = data.gaussian((count, FEATURES), seed) * [8, 4, 1, 0.7, 0.5, 0.3] @ axes
    return (centred + np.arange(FEATURES)).astype("float32" if "float32" in name else "float64")


def past(name):
    """The count is odd, so that a sketch has rows which it has not yet folded in."""
    return rows(name, 1 if "one-row" in name else 237, 0)


def fitted(name):
    return OnlinePCA(**{"n_components": 2, "batch_size": 20} | OPTIONS[name]).fit(past(name))


def answers(model, probe):
    coordinates = model.transform(probe)
    return {name: np.asarray(getattr(model, name)) for name in ATTRIBUTES} | {
        "transform": coordinates,
        "inverse_transform": model.inverse_transform(coordinates),
        "reconstruction_error": model.reconstruction_error(probe),
    }


def go_on(model, future):
    for batch in np.array_split(future, 3):
        model.partial_fit(batch)
    return model
