"""Request in, Plan out. No I/O: a reader or converter is passed in."""
