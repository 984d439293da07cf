"""The torch side of scoring: per-sample losses and their gradients."""
