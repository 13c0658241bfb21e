"""The offline audit: runs experiments on cases, records them in a run directory, and reports the results."""
