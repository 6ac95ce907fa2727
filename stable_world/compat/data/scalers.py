"""stable-worldmodel's scalers, for arrays and tensors alike."""

from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from stable_world.core.episode import Row
from stable_world.core.values import to_array
from stable_world.errors import UsageError, unknown_name

Values = TypeVar("Values", np.ndarray, torch.Tensor)


class IdentityScaler:
    """Leaves values as they are."""

    def fit(self, X: ArrayLike) -> Self:
        """Learn the statistics of each dimension.

        Args:
            X: Values of shape ``(..., size)``. Rows with a NaN are left out.

        Returns:
            This scaler.
        """
        return self

    def transform(self, X: Values) -> Values:
        """Scale values.

        Args:
            X: An array or a tensor of shape ``(..., size)``.

        Returns:
            The scaled values, as the same kind of object.

        Raises:
            UsageError: The scaler needs statistics, and has none yet.
        """
        return X

    def inverse_transform(self, X: Values) -> Values:
        """Undo ``transform``.

        Args:
            X: An array or a tensor of scaled values, of shape ``(..., size)``.

        Returns:
            The values in their own units.
        """
        return X

    def fit_transform(self, X: Values) -> Values:
        """``fit``, and then ``transform``.

        Args:
            X: An array or a tensor of shape ``(..., size)``.

        Returns:
            The scaled values.
        """
        return self.fit(X).transform(X)

    def __call__(self, X: Values) -> Values:
        return X


class _FittedScaler(IdentityScaler):
    def __call__(self, X: Values) -> Values:
        scaled = self.transform(X)
        return scaled.float() if isinstance(scaled, torch.Tensor) else scaled


@dataclass(eq=False)
class ZScoreScaler(_FittedScaler):
    """Subtracts each dimension's mean, and divides by its standard deviation.

    Attributes:
        mean, std: The statistics, each of shape ``(1, size)``. ``fit`` sets them.
        eps: The least deviation to divide by.
    """

    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    eps: float = 1e-8

    def fit(self, X: ArrayLike) -> Self:
        rows = _whole_rows(X)
        self.mean, self.std = rows.mean(0, keepdims=True), rows.std(0, keepdims=True)
        return self

    def transform(self, X: Values) -> Values:
        return (X - _like(X, self.mean)) / _like(X, self.std).clip(min=self.eps)

    def inverse_transform(self, X: Values) -> Values:
        return X * _like(X, self.std) + _like(X, self.mean)


@dataclass(eq=False)
class PercentileScaler(_FittedScaler):
    """Maps each dimension's ``low`` and ``high`` percentile to -1 and 1, and clips the rest.

    Attributes:
        low, high: The percentiles, from 0 to 100.
        q_low, q_high: The values at them, each of shape ``(size,)``. ``fit`` sets them.
        eps: The least range to divide by.
    """

    low: float = 1.0
    high: float = 99.0
    q_low: ArrayLike | None = None
    q_high: ArrayLike | None = None
    eps: float = 1e-8

    def fit(self, X: ArrayLike) -> Self:
        self.q_low, self.q_high = np.percentile(_whole_rows(X), [self.low, self.high], axis=0)
        return self

    def transform(self, X: Values) -> Values:
        bottom, top = _like(X, self.q_low), _like(X, self.q_high)
        return ((X - bottom) / (top - bottom).clip(min=self.eps) * 2 - 1).clip(-1, 1)

    def inverse_transform(self, X: Values) -> Values:
        bottom, top = _like(X, self.q_low), _like(X, self.q_high)
        return bottom + (X + 1) / 2 * (top - bottom)


class _HasColumns(Protocol):
    def get_col_data(self, col: str) -> np.ndarray: ...


@dataclass(frozen=True)
class _ColumnTransform:
    transform: IdentityScaler
    source: str
    target: str

    def __call__(self, sample: Row) -> Row:
        sample[self.target] = self.transform(sample[self.source])
        return sample


def get_scaler(method: str = "zscore", **kwargs: float) -> IdentityScaler:
    """Make a scaler by name.

    Args:
        method: "zscore", "percentile" or "none".
        kwargs: That scaler's arguments.

    Returns:
        A scaler that is not fitted yet.

    Raises:
        UsageError: There is no such method.
    """
    kinds = {"zscore": ZScoreScaler, "percentile": PercentileScaler, "none": IdentityScaler}
    if method not in kinds:
        raise unknown_name("scaler", method, kinds)
    return kinds[method](**kwargs)


def column_normalizer(
    dataset: _HasColumns, source: str, target: str, method: str = "zscore"
) -> _ColumnTransform:
    """Fit a scaler to a column, for use as a dataset's ``transform``.

    Args:
        dataset: The dataset to fit to.
        source: The column to scale.
        target: The key under which a sample gets the scaled values. It may be ``source``.
        method: As for ``get_scaler``.

    Returns:
        A function that changes a sample in place, and returns it.
    """
    scaler = get_scaler(method)
    if method != "none":
        scaler.fit(dataset.get_col_data(source))
    return _ColumnTransform(scaler, source, target)


def _whole_rows(values: ArrayLike) -> np.ndarray:
    array = to_array(values)
    rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    return rows[~np.isnan(rows).any(1)]


def _like(model: Values, fitted: ArrayLike | None) -> Values:
    if fitted is None:
        raise UsageError("This scaler has no statistics yet. Call fit first.")
    if isinstance(model, torch.Tensor):
        kind = model.dtype if model.is_floating_point() else torch.float32
        return torch.as_tensor(np.asarray(fitted), dtype=kind, device=model.device)
    return np.asarray(fitted)
