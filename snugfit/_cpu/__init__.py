"""The CPU as a device: its allocator, its resident memory and its tuned kernels."""
