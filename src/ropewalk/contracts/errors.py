"""The one exception that users see."""


class Refusal(Exception):
    """Ropewalk will not do what was asked. The message names the cause and stands alone."""


class Paused(Exception):
    """A stage saved its work and stopped because it was asked to. The next run goes on from there."""
