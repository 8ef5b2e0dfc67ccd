"""Settings that libraries read from the environment when they are imported."""

import os


def quiet_libraries() -> None:
    """No telemetry, and no progress bars or advice but our own. A user's own settings stand."""
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_VERBOSITY": "error",
        "TRANSFORMERS_VERBOSITY": "error",
    }.items():
        os.environ.setdefault(name, value)
