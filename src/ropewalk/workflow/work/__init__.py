"""What each kind of stage does: read its inputs, call one job, write its products."""
