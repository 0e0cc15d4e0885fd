"""The learning algorithms, on tables of samples. They know nothing of images."""
