"""Where X starts: candidate layouts, and the search among them."""
