"""Models that see a window of tokens in a fixed vocabulary, synthetic or real."""
