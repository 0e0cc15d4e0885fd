"""Image processing: filters, morphology, masks, resampling, registration and the bias field."""
