"""Learning the metric of kernel ridge: `learn` runs the rounds, on a sample of bounded size."""
