# @package _global_
# Half-hourly net exchange, as Lloyd–Taylor respiration minus a light response that falls with the vapour pressure
# deficit.
physics:
  kind: lasslop
  # The parameters change only from week to week, so the equations alone give the course of each day.
  predictors: [site, time_of_year, date]
  parameters:
    rb: {kind: neural}
    alpha: {kind: neural}
    beta: {kind: neural}
    k: {kind: neural}
    e0: {kind: site}
    darkness: {kind: fixed}

model:
  network: {kind: mlp}

data:
  history: 48
  warmup: 0
