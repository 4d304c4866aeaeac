"""A run's files, and the tables and figures made from them."""
