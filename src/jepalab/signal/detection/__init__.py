"""Finding anomalies: checks on rows, detectors on the shapes of windows, and a model of both."""
