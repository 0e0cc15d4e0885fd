"""Support for the models of file format 1. It is frozen: its arithmetic must stay as it is.

``models.upgrade_model`` converts such a model to today's form. ``outline.outline_v1`` applies the
one kind whose features vqseg no longer uses. Neither shares any method with live code.
"""
