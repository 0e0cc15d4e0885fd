"""Support for the files of earlier releases. It is frozen: its arithmetic must stay as it is.

``models.upgrade_model`` converts a model of format 1, and ``projects`` the viewer's documents.
``outline.outline_v1`` applies the one kind of model whose features vqseg no longer uses. None of
them shares a method with live code.
"""
