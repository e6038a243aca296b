"""Training of the judge, for a frozen tracker."""
