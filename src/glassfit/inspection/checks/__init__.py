"""The checks, a file each. A check takes a `Case` and returns its findings, or raises `NotRun`."""
