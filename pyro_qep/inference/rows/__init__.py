"""New rows under a fitted model: their latents, their scores and their cells."""
