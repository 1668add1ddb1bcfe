# The stock and age of soil carbon in a steady state, with a rate of decay that rises with temperature.
kind: soil_carbon
parameters:
  base_rate: {kind: neural}
  q10: {kind: global}
