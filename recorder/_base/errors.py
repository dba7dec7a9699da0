"""The errors that the user, not a bug of ours, has to mend."""


class FormatError(Exception):
    """A file is damaged, is not one of ours, or comes from a newer release."""

    __module__ = "recorder"
