"""The solvers: exact, Newton, L-BFGS and gradient descent."""
