# The curves and scores go into the run's folder only.
#: The logger. Each `logger=` preset sets it. Any other Lightning logger is named as `+logger._target_=module.Class`.
kind: csv
