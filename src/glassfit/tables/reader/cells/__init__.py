"""From text cells to typed columns: numbers, dates, booleans and labels."""
