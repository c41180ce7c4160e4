"""`dflc bench`: the time of real rounds, beside the least that this machine could take."""
