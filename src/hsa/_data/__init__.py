"""The user's array: its axes and container, its standard form, and the data term of its noise."""
