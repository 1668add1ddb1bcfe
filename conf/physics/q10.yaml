# Ecosystem respiration from temperature: respiration = rb · q10^((temperature − 15) / 10).
kind: q10
parameters:
  rb: {kind: neural}
  q10: {kind: global}
