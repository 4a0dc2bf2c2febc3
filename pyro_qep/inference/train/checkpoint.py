"""A fit's state on disk, so that it resumes to the same result after a kill."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ...files import Packed, PathLike, write_archive
from .loop import State, Trainer
from .workers import Workers

STAGES = ["constants", "copies", "order"]
Reader = Callable[[PathLike, str], Packed]


class Checkpoint:
    """Only the first worker touches the file. ``fingerprint`` names the table and the settings.

    :ivar stages: those of arranging the table that the fit was begun with.
    """

    def __init__(
        self, path: PathLike, every: int, fingerprint: str, workers: Workers, read: Reader
    ) -> None:
        self.path = Path(path)
        self.every = every
        self.fingerprint = fingerprint
        self.workers = workers
        self._last = 0
        self._saved: State | None = workers.agree(self._load(read) if workers.rank == 0 else None)
        self.stages: list[str] = STAGES if self._saved is None else self._saved[0]["stages"]

    def _load(self, read: Reader) -> State | None:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return None
        header, arrays = read(self.path, "checkpoint")
        if header["fingerprint"] != self.fingerprint:
            raise ValueError(
                f"the checkpoint {self.path} belongs to another table or other settings: "
                "delete it, or name another file" + header.get("advice", "")
            )
        return header, {name: torch.from_numpy(array) for name, array in arrays.items()}

    def seed(self, fresh: int) -> int:
        """A resumed fit keeps its seed, even if it was not given one."""
        return fresh if self._saved is None else self._saved[0]["seed"]

    def read(self) -> State | None:
        saved, self._saved = self._saved, None
        self._last = saved[0]["schedule"]["step"] if saved else 0
        return saved

    def offer(self, trainer: Trainer, **notes: Any) -> None:
        """Write the state if ``every`` steps have passed since the last time."""
        if trainer.schedule.step - self._last >= self.every:
            self.write(trainer, **notes)

    def write(self, trainer: Trainer, **notes: Any) -> None:
        self._last = trainer.schedule.step
        trainer.gather()
        if self.workers.rank == 0:
            numbers, tensors = trainer.state()
            header = {
                "fingerprint": self.fingerprint,
                "seed": trainer.batches.seed,
                "stages": self.stages,
            }
            arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
            write_archive(self.path, "checkpoint", header | numbers | notes, arrays)

    def remove(self) -> None:
        if self.workers.rank == 0:
            self.path.unlink(missing_ok=True)
