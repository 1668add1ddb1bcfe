"""The released import path of `tidy_sites`."""

from hybridcast.io.sites.tidy import tidy_sites as tidy_sites
