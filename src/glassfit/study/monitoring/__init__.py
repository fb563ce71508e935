"""After shipping: whether new rows are like the training rows, and whether the model holds on them."""
