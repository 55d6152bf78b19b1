"""What RNNsearch and the Transformer share: data, decoding, scores and the task."""
