"""Training on Lightning. This file imports nothing, so that commands start fast."""
