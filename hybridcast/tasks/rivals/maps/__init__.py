"""The rival `linear` for maps: ridge regressions of anomalies on a local stencil and on leading EOFs."""
