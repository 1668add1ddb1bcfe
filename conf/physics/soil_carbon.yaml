# Carbon stock = litter / rate, and its age = 1 / rate, where rate = base_rate · q10^((temperature − 15) / 10)
kind: soil_carbon
parameters:
  base_rate: {kind: neural}
  q10: {kind: global}
