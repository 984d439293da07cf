"""Sources, samples and splits. Nothing here imports torch."""
