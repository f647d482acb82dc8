"""The training step that every model shares: objectives, metrics, optimizers and strategies."""
