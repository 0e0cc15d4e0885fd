"""Outline objects from prompts or by a trained model, in images, volumes and cine loops."""
