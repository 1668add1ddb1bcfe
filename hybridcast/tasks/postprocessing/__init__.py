"""Post-processing: turning an archive's raw forecast of a target into a calibrated one, at sites or on maps."""
