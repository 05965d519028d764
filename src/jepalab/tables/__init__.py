"""Files, arrays and data frames to evenly spaced series: cells, columns and time."""
