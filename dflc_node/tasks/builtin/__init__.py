"""The tasks that come with dflc: fusion, vision and synthetic."""
