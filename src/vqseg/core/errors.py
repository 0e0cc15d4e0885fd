"""The errors that are shown to users."""


class InputError(ValueError):
    """Input that vqseg cannot use.

    The message names the file, what was found, what was expected and the remedy.

    Examples
    --------
    >>> try:
    ...     vqseg.read_image("missing.png")
    ... except InputError as error:
    ...     print("missing.png" in str(error))
    True
    """


class GreyScaleError(InputError):
    """A scan's intensities are not on the scale of those that a model was trained on.

    It is an ``InputError``. Train on scans of this kind, or convert the scan.

    Examples
    --------
    >>> issubclass(GreyScaleError, InputError)
    True
    """
