"""Mini-batches over arrays, and the toy data that the examples share."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_edu.creation import array, generator
from tinygrad_edu.mistakes import real_array
from tinygrad_edu.op import Array
from tinygrad_edu.ops.shape import along
from tinygrad_edu.tensor import Tensor, wrap
from tinygrad_edu.trees import leaves_like, rebuild

__all__ = ["DataLoader", "Dataset", "TensorDataset", "flower"]


class Dataset:
    """A base class for your own data. Define `__len__`, and `__getitem__` for one example."""


class TensorDataset(Dataset):
    """Arrays that each hold the same examples along `axis`. Use `axis=1` for examples in columns.

    The arrays are not copied, so they may be larger than memory (`numpy.memmap`). Batches are.
    """

    def __init__(self, *tensors: Array, axis: int = 0) -> None:
        self.tensors = tuple(
            x if isinstance(x, Tensor) else real_array(x, copy=None) for x in tensors
        )
        self.axis = axis
        counts = {x.shape[axis] if -x.ndim <= axis < x.ndim else None for x in self.tensors}
        if len(counts) != 1 or None in counts:
            raise ValueError(
                f"TensorDataset needs arrays with the same number of examples along axis {axis}, "
                f"but got shapes {[x.shape for x in self.tensors]}. Use axis=0 if examples are "
                "rows, and axis=1 if they are columns."
            )

    def __len__(self) -> int:
        return int(self.tensors[0].shape[self.axis])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(self._take(x, index) for x in self.tensors)

    def _take(self, x: Array, index: Any) -> Tensor:
        picked = x[along(self.axis % x.ndim, index)]
        if isinstance(picked, Tensor):
            return picked
        return Tensor(picked) if np.may_share_memory(picked, x) else wrap(picked)


class DataLoader:
    """Mini-batches of Tensors. Each `for` loop over it is one epoch.

    `dataset` is a TensorDataset, or anything else with a length whose items can be stacked. With
    `shuffle`, each epoch has a new order, which follows from `seed` or else from `tg.manual_seed`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if isinstance(dataset, tuple | Iterator) or hasattr(dataset, "iloc"):  # as pandas has
            raise TypeError("Put the arrays in a dataset: DataLoader(TensorDataset(X, y), ...).")
        if operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be 1 or more, not {batch_size}.")
        self.dataset, self.batch_size = dataset, batch_size
        self.shuffle, self.drop_last = shuffle, drop_last
        if not len(self):
            raise ValueError(
                f"{len(dataset)} examples give no batch, with {batch_size=} and {drop_last=}."
            )
        self._random = None if seed is None else np.random.default_rng(seed)
        self._progress: dict[str, int] | None = None  # of the epoch that is under way
        self._resuming = False

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        if self._progress is None or not self._resuming:
            seed = int((self._random or generator()).integers(2**63)) if self.shuffle else 0
            self._progress = {"seed": seed, "batches": 0}
        progress, self._resuming = self._progress, False
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng(progress["seed"]).shuffle(order)
        for i in range(progress["batches"], len(self)):
            batch = self._batch(order[i * self.batch_size : (i + 1) * self.batch_size])
            progress["batches"] = i + 1
            yield batch
        if self._progress is progress:  # and not that of a loop begun since
            self._progress = None

    def _batch(self, indices: NDArray[Any]) -> Any:
        if type(self.dataset).__getitem__ is TensorDataset.__getitem__:
            return self.dataset[indices]
        items = [self.dataset[i] for i in indices.tolist()]
        parts = [leaves_like(items[0], item, "Each item of the dataset") for item in items]
        return rebuild(items[0], [array(list(column)) for column in zip(*parts, strict=True)])

    def state_dict(self) -> dict[str, Any]:
        """Where the loader has got to, in the middle of an epoch or between two."""
        return {
            "setup": self._setup(),
            "random": self._random and self._random.bit_generator.state,
            "progress": self._progress and dict(self._progress),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop go on from where `state_dict` was taken."""
        if state_dict.get("setup") != self._setup():
            raise ValueError(
                f"The state_dict is for a loader with {state_dict.get('setup')}, but this one has "
                f"{self._setup()}. Build it as the saved one was built."
            )
        progress = state_dict["progress"]
        if self._random is not None:
            self._random.bit_generator.state = state_dict["random"]
        self._progress, self._resuming = progress and dict(progress), True

    def _setup(self) -> dict[str, Any]:
        return {
            "examples": len(self.dataset), "batch_size": self.batch_size, "shuffle": self.shuffle,
            "seeded": self._random is not None,
        }  # fmt: skip


def flower(seed: int = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    """A flower of two colours that no line separates: points X (2, 400) and labels Y (1, 400).

    The default seed gives the course's data. Another gives fresh points from the same flower.
    """
    random = np.random.RandomState(seed)
    petals = []
    for label in 0, 1:
        angle = np.linspace(3.12 * label, 3.12 * (label + 1), 200) + 0.2 * random.randn(200)
        radius = 4 * np.sin(4 * angle) + 0.2 * random.randn(200)
        petals.append([radius * np.sin(angle), radius * np.cos(angle)])
    return np.hstack(petals), np.repeat([[0.0, 1.0]], 200, axis=1)
