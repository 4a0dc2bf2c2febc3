"""How a layer's cells depend on f."""
