"""Tables of which only the values other than zero are stored."""
