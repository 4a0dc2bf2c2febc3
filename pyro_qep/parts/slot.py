"""State that is replaced as a whole, by a closed form and not by an optimiser."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

Value = TypeVar("Value")


class Slot(nn.Module, Generic[Value]):
    """Holds a dataclass of tensors, of any of ``kinds``, and saves and moves it as buffers are.

    A value is never changed in place, so results can be cached by its identity. Its tensors are
    saved as ``<class name>.<field>``; a kind with no fields must be the first.
    """

    def __init__(self, value: Value, *kinds: type) -> None:
        super().__init__()
        self.value, self._kinds = value, (type(value), *kinds)

    def _tensors(self) -> dict[str, Tensor]:
        return {part.name: getattr(self.value, part.name) for part in fields(self.value)}  # type: ignore[arg-type]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Slot[Value]":
        self.value = type(self.value)(**{n: fn(t) for n, t in self._tensors().items()})
        self._like = fn(self._like)
        return self

    _like = Tensor(0).double()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        kind = type(self.value).__name__
        destination.update({f"{prefix}{kind}.{n}": t for n, t in self._tensors().items()})

    def _load_from_state_dict(self, state: Any, prefix: str, *_: Any) -> None:
        def saved(kind: type) -> dict[str, Tensor]:
            start = f"{prefix}{kind.__name__}."
            return {n.removeprefix(start): t for n, t in state.items() if n.startswith(start)}

        kind = next(filter(saved, self._kinds), self._kinds[0])
        self.value = kind(**{n: t.to(self._like, copy=True) for n, t in saved(kind).items()})
