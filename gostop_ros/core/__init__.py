"""What every other package builds on: errors, parameters, records, kernels and output files."""
