# Z500 and T850 at 5.625°, tested on the forecasts from 00 and 12 UTC in 2020, as in WeatherBench 2.
defaults:
  - era5
  - _self_

source: weatherbench
targets: [geopotential_500, temperature_850]
horizon: 20
start_hours: [0, 12]
split:
  train: [1979, 2018]
  val: [2019, 2019]
  test: [2020, 2020]
