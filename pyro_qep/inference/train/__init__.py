"""The training loop, with its schedule, optimisers, checkpoints and workers."""
