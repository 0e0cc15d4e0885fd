"""The errors and the warning that are shown to users."""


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


class CheckWarning(UserWarning):
    """One of a result's checks is above its limit, so look at the result before you use it.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=CheckWarning):  # stop at such a scan
    ...     result = vqseg.segment(vqseg.phantoms.lesion_phantom(shape=(64, 64)).image, "l2lvq")
    """
