"""Starts, the training loop, inference for new rows, and NUTS."""
