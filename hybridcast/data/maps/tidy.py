"""The released import path of `tidy_maps`."""

from hybridcast.io.maps.tidy import tidy_maps as tidy_maps
