"""What applies the models of file format 1 whose features vqseg no longer uses.

Only such a model loads any of this. Its arithmetic must stay as it is.
"""
