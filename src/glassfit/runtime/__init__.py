"""What every layer stands on: compiling, vectors, threads, errors."""
