"""Sources of live data (a DAVIS or a played recording), stamped on the host's clock."""
