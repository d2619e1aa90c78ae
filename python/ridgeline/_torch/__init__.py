"""The parts of `ridgeline.capture` that import PyTorch."""
