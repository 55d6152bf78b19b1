"""What captioning and translation share: tokenisers, how they are chosen, and their scripts."""
