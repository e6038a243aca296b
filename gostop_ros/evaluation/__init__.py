"""Score tracks against ground truth, one file at a time or over a whole data set."""
