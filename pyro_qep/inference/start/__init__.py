"""Where X starts: candidate layouts, and choosing among them."""
