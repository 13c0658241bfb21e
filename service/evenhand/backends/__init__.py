"""One interface to every kind of model server. Each implementation is imported only when used."""
