"""Sources of site time series, each of which reads its files into one tidy Dataset (see docs/site-files.md)."""
