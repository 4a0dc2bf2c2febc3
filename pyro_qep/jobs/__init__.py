"""What is done with a ``Fit``. No job imports an estimator, or another job."""
