"""The U-Net's layout, inference and training, and the pretrained vision transformer."""
