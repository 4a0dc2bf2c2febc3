"""A fit's state on disk, so that it resumes to the same result after a kill."""

from pathlib import Path
from typing import Any

import torch

from ...files import PathLike, read_archive, write_archive
from .loop import State, Trainer
from .workers import Workers

_VERSION_1 = ". It has format version 1, which used noise='shared' and standardize='global'."


class Checkpoint:
    """Only the first worker touches the file. ``fingerprint`` names the table and the settings."""

    def __init__(self, path: PathLike, every: int, fingerprint: str, workers: Workers) -> None:
        self.path, self.every, self.fingerprint = Path(path), every, fingerprint
        self.workers, self._last = workers, 0
        self._saved: State | None = workers.agree(self._load() if workers.rank == 0 else None)
        # A fit begun before format 3 goes on with the rows in the table's order, and all columns.
        self.older = self._saved is not None and self._saved[0].get("older", True)

    def _load(self) -> State | None:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return None
        header, arrays = read_archive(self.path, "checkpoint")
        if header["fingerprint"] != self.fingerprint:
            raise ValueError(
                f"the checkpoint {self.path} belongs to another table or other settings: "
                "delete it, or name another file" + _VERSION_1 * (header["version"] == 1)
            )
        if header["version"] == 1:  # Its shared parameters were in another order.
            arrays["moments"] = 0 * arrays["moments"]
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
                "older": self.older,
            }
            arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
            write_archive(self.path, "checkpoint", header | numbers | notes, arrays)

    def remove(self) -> None:
        if self.workers.rank == 0:
            self.path.unlink(missing_ok=True)
