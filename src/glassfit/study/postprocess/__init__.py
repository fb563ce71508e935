"""What a study adds to its model's output: calibration, intervals and decisions by cost."""
