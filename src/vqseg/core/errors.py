"""The one error that users are meant to see."""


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
    """A scan's values do not mean what those of a model's scans meant.

    It is an ``InputError``. Train on scans of this kind, or convert the scan.

    Examples
    --------
    >>> issubclass(GreyScaleError, InputError)
    True
    """
