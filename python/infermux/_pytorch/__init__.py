"""Runs TorchScript files and `torch.export` archives."""
