"""The released import path of `tidy_sites`."""

from hybridcast.io.sites.stations import tidy_sites as tidy_sites
