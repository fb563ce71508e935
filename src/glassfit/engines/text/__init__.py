"""The penalised linear model that turns the terms of free text into scores."""
