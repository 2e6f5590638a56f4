"""Learning-rate schedules. Call `scheduler.step()` after `optimizer.step()`, or once an epoch.

Most say how the next rate follows from the last, so two on one optimizer multiply, and a rate set
by hand carries on.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_edu.optim.optimizer import Optimizer


class LRScheduler:
    """The base class of schedules. Making one sets the optimizer's rates for step 0.

    A subclass writes `get_lr`, from the step `self.last_epoch` and the initial `self.base_lrs`.
    """

    _not_saved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"A schedule needs an optimizer, not a {type(optimizer).__name__}.")
        self.optimizer = optimizer
        self.base_lrs = [g.setdefault("initial_lr", g["lr"]) for g in optimizer.param_groups]
        self.last_epoch = -1
        self.step()

    def get_lr(self) -> list[float]:
        """Each group's rate for the step `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self) -> None:
        """Moves on to the next rate."""
        if len(self.optimizer.param_groups) != len(self.base_lrs):
            raise ValueError("The optimizer has gained a parameter group. Make a new schedule.")
        self.last_epoch += 1
        self._set(self.get_lr())

    def _set(self, rates: Sequence[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = lr

    def get_last_lr(self) -> list[float]:
        """Each group's present learning rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _times(self, factor: float) -> list[float]:
        return [lr * factor for lr in self.get_last_lr()]

    def _saved_names(self) -> list[str]:
        return [k for k, v in vars(self).items() if k not in self._not_saved and not callable(v)]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's settings, but not its functions, and how far it has got."""
        state = {name: deepcopy(getattr(self, name)) for name in self._saved_names()}
        return state | {"_last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes up a `state_dict`, and sets the rates. If it does not fit, nothing changes."""
        self._check(state_dict)
        for name in self._saved_names():
            setattr(self, name, deepcopy(state_dict[name]))
        self._set(state_dict["_last_lr"])

    def _check(self, state: Mapping[str, Any]) -> None:
        if missing := [name for name in self.state_dict() if name not in state]:
            raise ValueError(
                f"The state_dict lacks {missing}, so {type(self).__name__} did not save it. Use "
                "the kind of schedule that did."
            )
        if len(state["_last_lr"]) != len(self.optimizer.param_groups):
            raise ValueError(
                f"The state_dict is for {len(state['_last_lr'])} parameter group(s), but the "
                f"optimizer has {len(self.optimizer.param_groups)}."
            )


def _at_least_one(name: str, steps: int) -> int:
    if not steps >= 1:
        raise ValueError(f"{name} must be 1 or more, not {steps}.")
    return steps


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _at_least_one("step_size", step_size), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._times(self.gamma if due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._times(self.gamma ** self.milestones.count(self.last_epoch))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        return self._times(self.gamma if self.last_epoch > 0 else 1)


class LinearLR(LRScheduler):
    """Warm-up: scales the rate by a factor that goes from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "start_factor must be in (0, 1] and end_factor in [0, 1], not "
                f"{start_factor} and {end_factor}."
            )
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _at_least_one("total_iters", total_iters)
        super().__init__(optimizer)

    def _factor(self, step: int) -> float:
        done = step / self.total_iters
        return (1 - done) * self.start_factor + done * self.end_factor

    def get_lr(self) -> list[float]:
        t = self.last_epoch
        if t == 0:
            return self._times(self.start_factor)
        return self._times(self._factor(t) / self._factor(t - 1) if t <= self.total_iters else 1)


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine, over `T_max` steps. Then it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _at_least_one("T_max", T_max), eta_min
        super().__init__(optimizer)

    def _height(self, step: int) -> float:
        # Not math.cos, which would hide the step from tg.jit.
        height: float = (1 + np.cos(np.pi * step / self.T_max).item()) / 2
        return height

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self.get_last_lr()
        before, now = self._height(self.last_epoch - 1), self._height(self.last_epoch)
        # At the bottom, the last rate says nothing of how high the curve is.
        rates, ratio = (self.base_lrs, now) if before == 0 else (self.get_last_lr(), now / before)
        return [self.eta_min + (lr - self.eta_min) * ratio for lr in rates]


class LambdaLR(LRScheduler):
    """Sets the rate to the initial rate times `lr_lambda(step)`. Give a list for one per group."""

    _not_saved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        groups = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * groups if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != groups:
            raise ValueError(f"Give one function, or one for each of the {groups} groups.")
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]


class SequentialLR(LRScheduler):
    """Follows `schedulers` in turn, each from its step 0, changing at the steps `milestones`."""

    _not_saved = ("optimizer", "_schedulers")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("Each of the schedulers must belong to this optimizer.")
        rising = all(a <= b for a, b in pairwise([0, *milestones]))
        if len(milestones) != len(schedulers) - 1 or not rising:
            raise ValueError(
                f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestone(s) in rising "
                f"order, not {list(milestones)}."
            )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        starts = [0, *(step for step in self._milestones if step <= self.last_epoch)]
        current = self._schedulers[len(starts) - 1]
        current.last_epoch = self.last_epoch - starts[-1]
        if current.last_epoch == 0:
            self._set(current.base_lrs)
        return current.get_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check(state_dict)
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        super().load_state_dict(state_dict)

    def _check(self, state: Mapping[str, Any]) -> None:
        super()._check(state)
        if len(state["_schedulers"]) != len(self._schedulers):
            raise ValueError(
                f"The state_dict is for {len(state['_schedulers'])} schedulers in turn, "
                f"not {len(self._schedulers)}."
            )
        for scheduler, saved in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._check(saved)
