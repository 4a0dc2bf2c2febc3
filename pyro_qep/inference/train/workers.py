"""The processes that share a fit. Each owns one run of rows."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Workers:
    """With ``distributed=False`` there is one worker, and every method does nothing."""

    def __init__(self, distributed: bool = False) -> None:
        if distributed and not dist.is_initialized():
            raise ValueError(
                "distributed=True needs a process group: start under torchrun, and call "
                "torch.distributed.init_process_group() first"
            )
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)

    def shard(self, n_rows: int) -> slice:
        return slice(n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size)

    def reduce(self, parts: list[Tensor]) -> list[Tensor]:
        """Add the tensors up over the workers, in one message."""
        if self.size == 1:
            return parts
        flat = torch.cat([part.flatten() for part in parts])
        try:
            dist.all_reduce(flat)
        except RuntimeError as error:
            raise RuntimeError(
                "another worker has stopped, so the fit cannot go on. If it had a checkpoint, "
                "run it again to resume."
            ) from error
        pieces = flat.split([part.numel() for part in parts])
        return [piece.view(part.shape).to(part) for piece, part in zip(pieces, parts, strict=True)]

    def gather(self, rows: Tensor) -> None:
        """Fill in, in place, the rows that the other workers own."""
        if self.size > 1:
            own, mine = self.shard(len(rows)), torch.zeros_like(rows)
            mine[own] = rows[own]
            rows.copy_(self.reduce([mine])[0])

    def agree(self, value: Any) -> Any:
        """The first worker's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]
