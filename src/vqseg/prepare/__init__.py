"""What is done to a scan before its features are taken: registration, resampling and bias."""
