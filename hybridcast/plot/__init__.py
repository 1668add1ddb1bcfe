"""The figures of `hybridcast plot`: chosen forecasts of a checkpoint or a file, beside the truth."""
