"""The U-Net that learns features: its layout, its inference and its training."""
