"""Finding anomalies: views of windows, a detector for each, and a model of normal."""
