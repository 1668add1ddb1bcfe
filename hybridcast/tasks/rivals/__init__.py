"""The methods that a scientist would choose instead of a network: ridge regression and gradient-boosted trees."""
