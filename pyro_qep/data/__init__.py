"""Tables in memory: rows and batches, side information, and scaling."""
