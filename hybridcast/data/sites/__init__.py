"""Sources of site time series. Each maps its files onto one tidy Dataset; see docs/site-files.md."""
