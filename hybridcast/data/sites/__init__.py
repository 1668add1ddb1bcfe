"""A released import path. The readers are in `hybridcast.io.sites`."""
