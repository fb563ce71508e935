"""The sections below a report's first screen. Each module turns results into charts and tables."""
