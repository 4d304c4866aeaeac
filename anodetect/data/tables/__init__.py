"""Tables, from files and from frames."""
