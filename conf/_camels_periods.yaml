# The water years of the CAMELS experiments.
train: [1999-10-01, 2008-09-30]
val: [1994-10-01, 1999-09-30]
test: [2008-10-01, 2013-09-30]
