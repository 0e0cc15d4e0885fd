"""The codebooks as scikit-learn estimators."""
