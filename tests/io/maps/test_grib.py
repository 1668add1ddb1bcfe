import numpy as np
import pytest

from hybridcast.io.maps.tidy import grid


def test_analyses_accumulations_and_levels_in_one_file(tmp_path):
    """As in a CDS download, precipitation comes from forecasts that start at 06 and 18 UTC. Each value is its hour."""
    eccodes = pytest.importorskip("eccodes")

    def message(sample, value, **keys):
        handle = eccodes.codes_grib_new_from_samples(sample)
        for key, setting in {"dataDate": 20200101, **keys}.items():
            eccodes.codes_set(handle, key, setting)
        eccodes.codes_set_values(handle, np.full(eccodes.codes_get_size(handle, "values"), float(value)))
        return eccodes.codes_get_message(handle)

    surface, aloft, hours = "regular_ll_sfc_grib1", "regular_ll_pl_grib1", [9, 12, 21]
    messages = [message(surface, 7, shortName="z", dataTime=0)]
    for hour, start in zip(hours, [6, 6, 18], strict=True):
        steps = {"stepType": "accum", "stepRange": f"{hour - start - 1}-{hour - start}"}
        messages += [
            message(surface, hour, shortName="2t", dataTime=100 * hour),
            message(aloft, hour, shortName="z", level=500, dataTime=100 * hour),
            message(surface, hour, shortName="tp", dataTime=100 * start, **steps),
        ]
    (tmp_path / "era5.grib").write_bytes(b"".join(messages))
    tidy = grid([str(tmp_path)], None)
    assert set(tidy) == {"t2m", "tp", "z", "z_500"}
    assert tidy.z.dims == ("y", "x")
    assert tidy.time.dt.hour.values.tolist() == hours
    for name in ("t2m", "tp", "z_500"):
        assert tidy[name][:, 0, 0].values.tolist() == hours
