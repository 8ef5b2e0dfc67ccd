"""The one exception that users see."""


class Refusal(Exception):
    """Ropewalk will not do what was asked. The message names the cause and stands alone."""
