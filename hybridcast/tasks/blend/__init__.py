"""`model=auto`: networks and rivals, blended with weights that are fitted on validation."""
