"""Run a stage in several processes, on one machine or on many."""
