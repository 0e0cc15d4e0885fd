"""The one error that users are meant to see."""


class InputError(ValueError):
    """Input that vqseg cannot use.

    The message names the file, what was found, what was expected and the remedy.
    """
