"""The stages of a restoration. Each executes the settings that the plan gives it."""
