"""What only a classifier is judged by: how it ranks the rows, and the decisions that it makes."""
