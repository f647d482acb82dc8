"""Rules that hold for every command and task. Each file tries one on all that it applies to."""
