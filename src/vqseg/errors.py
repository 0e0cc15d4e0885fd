"""The one error that users are meant to see."""


class InputError(ValueError):
    """Input that vqseg cannot use.

    The message names the file, what was found, what was expected and the remedy.
    """


class GreyScaleError(InputError):
    """A scan's values do not mean what those of a model's scans meant."""
