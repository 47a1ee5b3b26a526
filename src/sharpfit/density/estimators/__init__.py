"""The scikit-learn estimator classes."""
