"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from tinygrad_edu.nn.module import Module, Parameter
from tinygrad_edu.op import Array


def _checked(module: Any) -> Module:
    if isinstance(module, type) and issubclass(module, Module):
        raise TypeError(f"Pass a layer, {module.__name__}(...), not the class {module.__name__}.")
    if not isinstance(module, Module):
        raise TypeError(
            f"Expected a Module, not {type(module).__name__}. Unpack a list with *, and put a "
            "function in the forward of a Module."
        )
    return module


def _as_parameter(value: Array) -> Parameter:
    return value if isinstance(value, Parameter) else Parameter(value)


class _List(Module, MutableSequence[Any]):
    _admit: Any

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self._items = [self._admit(item) for item in (() if items is None else items)]

    def _attributes(self) -> Iterable[tuple[Any, Any]]:
        return [*enumerate(self._items), *(x for x in vars(self).items() if x[0] != "_items")]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._items[index] = map(self._admit, item) if type(index) is slice else self._admit(item)

    def __delitem__(self, index: int | slice) -> None:
        del self._items[index]

    def insert(self, index: int, item: Any) -> None:
        """Puts `item` before position `index`."""
        self._items.insert(index, self._admit(item))


class ModuleList(_List):
    """A list of modules. A plain list works too."""

    _admit = staticmethod(_checked)


class ParameterList(_List):
    """A list of parameters. Tensors and arrays put in it become Parameters."""

    _admit = staticmethod(_as_parameter)


class _Dict(Module, MutableMapping[str, Any]):
    _admit: Any

    __eq__, __hash__ = object.__eq__, object.__hash__  # as for any module, and not by content

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self._items: dict[str, Any] = {}
        self.update(items or {})

    def _attributes(self) -> Iterable[tuple[Any, Any]]:
        return [*self._items.items(), *(x for x in vars(self).items() if x[0] != "_items")]

    def __getattr__(self, name: str) -> Any:
        items = vars(self).get("_items", {})
        return items[name] if name in items else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_items", {}):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._items[key] = self._admit(item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]


class ModuleDict(_Dict):
    """A dict of modules, which are also its attributes. A plain dict works too."""

    _admit = staticmethod(_checked)


class ParameterDict(_Dict):
    """A dict of parameters. Tensors and arrays put in it become Parameters."""

    _admit = staticmethod(_as_parameter)


class Sequential(Module):
    """Runs its layers one after another. Pass the layers, or one dict that names them."""

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], dict) else None
        for name, layer in enumerate(layers) if named is None else named.items():
            self.add_module(str(name), _checked(layer))

    def forward(self, input: Array) -> Array:
        """The last layer's output."""
        try:
            for layer in tuple(vars(self).values()):
                if isinstance(layer, Module):
                    input = layer(input)
        except (TypeError, ValueError) as error:
            if isinstance(input, tuple):
                error.add_note(
                    f"{type(layer).__name__} was handed a tuple, as recurrent and attention layers "
                    "return. Write a Module whose forward passes on the part that you want."
                )
            raise
        return input

    def _layers(self) -> list[tuple[str, Module]]:
        return [item for item in vars(self).items() if isinstance(item[1], Module)]

    def __iter__(self) -> Iterator[Module]:
        return iter([layer for _, layer in self._layers()])

    def __len__(self) -> int:
        return len(self._layers())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(self._layers()[index]))
        return self._layers()[index][1]

    def __setitem__(self, index: int, layer: Module) -> None:
        self.add_module(self._layers()[index][0], _checked(layer))

    def append(self, module: Module) -> Self:
        """Adds a layer at the end."""
        number = len(self)
        while str(number) in vars(self):  # a slice keeps its layers' numbers
            number += 1
        self.add_module(str(number), _checked(module))
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Adds layers at the end."""
        for module in list(modules):
            self.append(module)
        return self
