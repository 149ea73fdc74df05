"""Pages that set a shipped experiment's results beside the published ones."""
