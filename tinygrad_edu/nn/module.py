"""Module: an object with a `forward`, whose parameters are found by reading its attributes."""

from __future__ import annotations

import inspect
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_edu.graph import Mode, Scope, mode
from tinygrad_edu.nn.members import Member, Named, dotted, each_once, may_hold_members, members_in
from tinygrad_edu.op import Array
from tinygrad_edu.optim.interrupts import uninterrupted
from tinygrad_edu.tensor import HookHandle, Tensor, as_tensor

# The modules that a walk is inside of. A child may hold its parent, and must not lead back to it.
_visiting: ContextVar[tuple[int, ...]] = ContextVar("visiting", default=())


class Parameter(Tensor, Member):
    """A Tensor that a Module trains. `data` is copied, and its graph is left behind."""

    def __init__(
        self,
        data: Array,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_values(data), requires_grad, dtype, name)


def _values(data: Array) -> Array:
    return data.numpy() if isinstance(data, Tensor) else data


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(..., strict=False)` left out."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Member):
    """The base class of layers and models. Set attributes in `__init__`, and define `forward`.

    Parameters and modules count wherever an attribute holds them: directly, or in lists, tuples
    and dicts, where they are named as in a ModuleList or ModuleDict.
    """

    # Defaults on the class, so that a subclass works even if it forgets super().__init__().
    training: bool = True
    _buffer_is_saved: Mapping[str, bool] = {}
    _held_by_class: tuple[str, ...] = ()  # as in `layers = []` in the body of a class
    _hooks: Sequence[Callable[..., Any]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        held = [name for name, value in vars(cls).items() if may_hold_members(value)]
        cls._held_by_class = (*cls._held_by_class, *held)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module itself to run it."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method to call.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recording, strict, observer, scope = mode.get()
        token = mode.set(tuple.__new__(Mode, (recording, strict, observer, Scope(self, scope))))
        try:
            out = self.forward(*args, **kwargs)
            for hook in tuple(self._hooks):  # a hook may remove itself
                if (changed := hook(self, args, out)) is not None:
                    out = changed
            return out
        finally:
            mode.reset(token)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Calls `hook(module, args, out)` after each call. What it returns replaces `out`."""
        hooks = vars(self).setdefault("_hooks", [])
        hooks.append(hook)
        return HookHandle(hooks, hook)

    # Adding members

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not None and not isinstance(value, Parameter):
            if isinstance(vars(self).get(name), Parameter):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a Parameter, and a {type(value).__name__} in "
                    f"its place would not be trained. To change its values, write "
                    f".{name}.data = values; to replace it, assign an nn.Parameter."
                )
            if name in self._buffer_is_saved:
                value = as_tensor(value)
        object.__setattr__(self, name, value)

    def _add(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot name a member: use a string with no dot, not in use.")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be an nn.{kind.__name__}, not {type(value).__name__}.")
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        """Sets the attribute `name` to a module."""
        self._add(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Sets the attribute `name` to a parameter."""
        self._add(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Array, persistent: bool = True) -> None:
        """Adds state that is not trained. It is in `state_dict` if `persistent`."""
        self._add(name, None if tensor is None else as_tensor(tensor), Tensor)
        self._buffer_is_saved = {**self._buffer_is_saved, name: persistent}

    # Finding members

    def _attributes(self) -> Iterable[tuple[Any, Any]]:
        return ({name: getattr(self, name) for name in self._held_by_class} | vars(self)).items()

    def _members(self) -> list[Named]:
        """This module's own parameters and children, by name."""
        return members_in(self._attributes())

    def _tree(
        self, path: str = "", above: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, Module, list[Named]]]:
        """(path, module, members) for this module and all below it. Shared ones come repeatedly."""
        above, members = (*above, id(self)), self._members()
        yield path, self, members
        for name, member in members:
            if isinstance(member, Module) and id(member) not in above:
                yield from member._tree(dotted(path, name), above)

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        found = [(name, vars(self).get(name)) for name in self._buffer_is_saved]
        return [(name, tensor) for name, tensor in found if tensor is not None]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, with their names."""
        return each_once((name, x) for name, x in self._members() if isinstance(x, Module))

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (module for _, module in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted paths."""
        return each_once((path, module) for path, module, _ in self._tree(prefix))

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted path."""
        return each_once(
            (dotted(path, name), member)
            for path, _, members in self._tree(prefix)
            for name, member in members
            if isinstance(member, Parameter)
        )

    def parameters(self) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters())

    def named_buffers(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, with its dotted path."""
        return each_once(
            (dotted(path, name), buffer)
            for path, module, _ in self._tree(prefix)
            for name, buffer in module._own_buffers()
        )

    def buffers(self) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers())

    # Changing all members at once

    def _for_each_child(self, visit: Callable[[Module], object]) -> None:
        token = _visiting.set(above := (*_visiting.get(), id(self)))
        try:
            for child in self.children():
                if id(child) not in above:
                    visit(child)
        finally:
            _visiting.reset(token)

    def train(self, mode: bool = True) -> Self:
        """Turns dropout and the updating of batch statistics on or off, here and below."""
        if not isinstance(mode, bool):
            raise TypeError("train() only sets a mode, True or False. It runs no training loop.")
        self.training = mode
        self._for_each_child(lambda child: child.train(mode))
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module below this one, and then on this one."""
        self._for_each_child(lambda child: child.apply(fn))
        fn(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears every parameter's gradient."""
        for parameter in self.parameters():
            if set_to_none or parameter.grad is None:
                parameter.grad = None
            else:
                parameter.grad.zero_()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Converts the floating-point parameters, gradients and buffers, in place."""
        if np.dtype(dtype).kind != "f":
            raise TypeError(f"A module needs a floating-point dtype, not {np.dtype(dtype)}.")
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.dtype.kind == "f":
                grad = tensor.grad
                tensor.data = tensor.data.astype(dtype)
                tensor.grad = grad
        return self

    def to(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuses, and says what to write in place of PyTorch's `to`, `cuda` or `float`."""
        raise TypeError("Everything runs on the CPU. To change the dtype, use .astype(np.float32).")

    cpu = cuda = float = double = to

    # Saving and loading

    def _state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for path, module, members in self._tree():
            saved: list[Named] = [(name, x) for name, x in members if isinstance(x, Parameter)]
            saved += [pair for pair in module._own_buffers() if module._buffer_is_saved[pair[0]]]
            for name, tensor in saved:
                if state.setdefault(key := dotted(path, name), tensor) is not tensor:
                    raise ValueError(f"Two tensors would be saved as {key}. Rename a dict's key.")
        return state

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers by name, as they are now. Training on leaves them alone."""
        return {name: tensor.detach() for name, tensor in self._state().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Array], strict: bool = True
    ) -> IncompatibleKeys:
        """Copies values in, from Tensors, arrays or PyTorch's tensors: all of them, or none.

        Unless `strict`, keys may be missing or left over. Shapes must always match.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict needs a dict such as model.state_dict() or tg.load(path) gives, "
                f"not {type(state_dict).__name__}."
            )
        own = self._state()
        keys = IncompatibleKeys(
            [key for key in own if key not in state_dict],
            [key for key in state_dict if key not in own],
        )
        problems = [
            f"{kind} keys: {', '.join(map(str, names))}"
            for kind, names in zip(("missing", "unexpected"), keys, strict=True)
            if names and strict
        ]
        values = {}
        for key in (key for key in own if key in state_dict):
            try:
                values[key] = value = Tensor(_values(state_dict[key]))
            except (TypeError, ValueError):
                problems.append(f"{key} is not an array of real numbers")
                continue
            if value.shape != own[key].shape:
                problems.append(f"{key} has shape {value.shape}, but needs {own[key].shape}")
        if problems:
            heading = f"This state does not fit {type(self).__name__}, so nothing was loaded:"
            raise RuntimeError("\n  ".join([heading, *problems]))
        converted = {key: value.astype(own[key].dtype) for key, value in values.items()}
        with uninterrupted():
            for key, value in converted.items():
                own[key].data = value
        return keys

    # Printing

    def extra_repr(self) -> str:
        """The settings to print: the constructor's arguments, where not the default."""
        shown = []
        for name, argument in inspect.signature(type(self)).parameters.items():
            value = vars(self).get(name, argument.default)
            value = value.item() if isinstance(value, np.generic) else value
            if value is None and argument.default is True:  # as with bias=False
                value = False
            each = value if type(value) is tuple else (value,)  # stride=1 is kept as (1, 1)
            plain = all(isinstance(x, int | float | str | None) for x in each)
            if plain and value != argument.default and each.count(argument.default) < len(each):
                shown.append(f"{name}={reprlib.repr(value)}")
        return ", ".join(shown)

    def _describe(self, above: tuple[int, ...]) -> str:
        above = (*above, id(self))
        lines = [
            f"({name}): {child._describe(above)}"
            for name, child in self._members()
            if isinstance(child, Module) and id(child) not in above
        ]
        inside = self.extra_repr()
        if lines:
            inside = "\n" + textwrap.indent("\n".join(filter(None, [inside, *lines])), "  ") + "\n"
        count = sum(p.size for p in self.parameters())
        frozen = sum(p.size for p in self.parameters() if not p.requires_grad)
        note = f"  # {count:,} parameter{'s' * (count > 1)}" + f", {frozen:,} frozen" * (frozen > 0)
        return f"{type(self).__name__}({inside})" + note * (count > 0)

    def __repr__(self) -> str:
        return self._describe(())
