"""PCA of a stream as a scikit-learn estimator. It needs the extra: `matrix-online[sklearn]`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_array, as_floats, check_shape
from matrix_online.pca._model import Model

try:
    from scipy import sparse
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "matrix_online.sklearn needs scikit-learn 1.6 or later: install matrix-online[sklearn]."
    ) from error

__all__ = ["OnlinePCA"]

_SOLVERS = ("auto", "exact", "sketch")
_ENTRIES_AT_ONCE = 2**22
_ACCEPTED: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


class OnlinePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A stand-in for scikit-learn's `IncrementalPCA`, which can also follow a changing stream.

    Batches may have any size, even one row, and all sizes share one compiled program. The model
    works in float32 if the first batch is float32, and otherwise in float64. A batch with a NaN
    raises, and leaves the model as it was.

    Args:
        n_components: The number of components, from 1 to the number of features.
        whiten: Whether `transform` divides each coordinate by its standard deviation.
        follow: False gives PCA of all rows so far. True gives the components of the stream as it
            is now, with signs that do not flip from one batch to the next. Their variances are
            then the mean squared coordinates of the last 100 rows, and need not fall in order.
        solver: "exact" is `StreamingPCA`, with `forget=follow`. "sketch" is `SketchedPCA`. "auto"
            is exact up to max(64, 8 n_components) features.
        batch_size: The rows in each batch of `fit`. None is 5 times the number of features.

    Attributes:
        components_: Orthonormal rows, `(n_components, n_features)`.
        explained_variance_: The variance along each component.
        explained_variance_ratio_: Its share of the total variance.
        singular_values_: sqrt(explained_variance_ (n_samples_seen_ - 1)).
        noise_variance_: The mean variance of the directions that are left out.
        mean_: The mean of each feature, over all rows.
        var_: The variance of each feature, over all rows.
        n_components_: The number of components.
        n_samples_seen_: The number of rows since the last `fit`.
        batch_size_: The batch size of the last `fit`.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if X had any.

    Examples:
        >>> from matrix_online.sklearn import OnlinePCA
        >>> pca = OnlinePCA(1).fit([[103, 104], [97, 96]])
        >>> print(pca.components_, pca.explained_variance_, pca.transform([[106, 108]]))
        [[0.6 0.8]] [50.] [[10.]]
    """

    _model: Model
    _fitted_with: dict[str, Any]  # the options that the model was built with

    def __init__(
        self,
        n_components: int,
        *,
        whiten: bool = False,
        follow: bool = False,
        solver: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.follow = follow
        self.solver = solver
        self.batch_size = batch_size

    def fit(self, X: Any, y: Any = None) -> Self:
        """Starts afresh, and learns from X in batches. `y` is ignored."""
        rows = check_array(_unmasked(X), input_name="X", estimator=self, **_ACCEPTED)
        size = 5 * rows.shape[1] if self.batch_size is None else self.batch_size
        size = arguments.integer("batch_size", size, 1)
        self._start(X, rows, size)
        self.batch_size_ = size
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learns from one more batch. `y` is ignored.

        Examples:
            >>> pca = OnlinePCA(1).partial_fit([[103, 104]]).partial_fit([[97, 96]])
            >>> print(pca.n_samples_seen_, pca.components_)
            2 [[0.6 0.8]]
        """
        if not self.__sklearn_is_fitted__():
            rows = check_array(_unmasked(X), input_name="X", estimator=self, **_ACCEPTED)
            self._start(X, rows, rows.shape[0])
            return self
        for name, value in self._fitted_with.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} has changed from {value!r} to {getattr(self, name)!r} between calls "
                    "of partial_fit. Set it back, or call fit to start afresh."
                )
        self._model = self._model.after(_dense(self._read(X)))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The coordinates of the rows, `(n, n_components)`."""
        parts = [rows @ self.components_.T.astype(rows.dtype) for rows in self._centred(X)]
        coordinates = np.concatenate(parts)
        return coordinates / self._deviations().astype(coordinates.dtype)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have these coordinates."""
        check_is_fitted(self)
        coordinates = check_array(_unmasked(X), input_name="X", dtype=_ACCEPTED["dtype"])
        check_shape("X", coordinates, ("n", self.n_components_))
        rows = (coordinates * self._deviations()) @ self.components_ + self.mean_
        return rows.astype(coordinates.dtype, copy=False)

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared distance from its reconstruction. Outliers have the largest.

        Examples:
            >>> pca = OnlinePCA(1).fit([[1, 0], [-1, 0]])
            >>> print(pca.reconstruction_error([[5, 0], [0, 3]]))
            [0. 9.]
        """
        errors = []
        for rows in self._centred(X):
            components = self.components_.astype(rows.dtype)
            errors.append(((rows - rows @ components.T @ components) ** 2).sum(1))
        return np.concatenate(errors)

    # The fitted attributes are read from the model, which computes the components only on demand.

    @property
    def components_(self) -> np.ndarray:
        return self._fitted().axes.components

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._fitted().axes.variances

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        axes = self._fitted().axes
        return axes.variances / (axes.total_variance or 1)

    @property
    def singular_values_(self) -> np.ndarray:
        return np.sqrt(self.explained_variance_ * (self.n_samples_seen_ - 1))

    @property
    def noise_variance_(self) -> float:
        axes, left_out = self._fitted().axes, self.n_features_in_ - self.n_components_
        rest = max(axes.total_variance - float(axes.variances.sum()), 0.0)
        return rest / left_out if left_out else 0.0

    @property
    def mean_(self) -> np.ndarray:
        return self._fitted().features.mean

    @property
    def var_(self) -> np.ndarray:
        return self._fitted().features.squares / self.n_samples_seen_

    @property
    def n_components_(self) -> int:
        return self._fitted().learner.rank

    @property
    def n_samples_seen_(self) -> int:
        return self._fitted().features.rows

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _start(self, X: Any, rows: Any, batch_size: int) -> None:
        """Fits a new model to the checked rows of X. Only then is anything of the old replaced."""
        dim = rows.shape[1]
        rank = arguments.integer("n_components", self.n_components, 1)
        if rank > dim:
            raise ValueError(f"n_components={rank} must be at most n_features={dim}.")
        arguments.flag("whiten", self.whiten)
        arguments.choice("solver", self.solver, _SOLVERS)
        model = Model.empty(
            dim, rank, rows.dtype, self.solver, arguments.flag("follow", self.follow)
        )
        for batch in _batches(rows, batch_size):
            model = model.after(batch)
        validate_data(self, X, skip_check_array=True)  # keeps the number of features and the names
        self._model = model
        self._fitted_with = {
            name: getattr(self, name) for name in ("n_components", "follow", "solver")
        }

    def _read(self, X: Any) -> Any:
        """Finite rows with the columns of the fit, in their order."""
        check_is_fitted(self)
        if self._is_clean(X):
            return X  # scikit-learn's checks would cost as much as learning from a small batch
        return validate_data(self, _unmasked(X), reset=False, **_ACCEPTED)

    def _is_clean(self, X: Any) -> bool:
        """Whether scikit-learn would pass X as it is, with no warning."""
        if type(X) is not np.ndarray or hasattr(self, "feature_names_in_"):
            return False
        fits = X.dtype in _ACCEPTED["dtype"] and X.shape[1:] == (self.n_features_in_,)
        return fits and X.size > 0 and bool(np.isfinite(X).all())

    def _centred(self, X: Any) -> Iterator[np.ndarray]:
        """The rows less the mean, in their own dtype, a part at a time: they may be sparse."""
        rows = self._read(X)
        for batch in _batches(rows, max(_ENTRIES_AT_ONCE // rows.shape[1], 1)):
            yield (batch - self.mean_).astype(batch.dtype, copy=False)

    def _deviations(self) -> np.ndarray:
        """What the coordinates are divided by: 1 unless they are whitened and more than noise."""
        variances = self.explained_variance_
        is_signal = variances > np.finfo(variances.dtype).eps * variances.max()
        return np.sqrt(np.where(is_signal & self.whiten, variances, 1))


def _unmasked(X: Any) -> Any:
    """scikit-learn would drop a mask. Here, as everywhere in this library, it counts as NaN."""
    return as_floats(as_array("X", X)) if np.ma.isMaskedArray(X) else X


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def _batches(rows: Any, size: int) -> Iterator[np.ndarray]:
    return (_dense(rows[start : start + size]) for start in range(0, rows.shape[0], size))
