"""The paper configs in eager PyTorch, for `benchmark.py`. They import nothing of snugfit."""
