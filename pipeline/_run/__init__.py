"""Running a plan: execution, model selection, resuming and refitting."""
