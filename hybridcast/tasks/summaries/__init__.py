"""The recipe of `model.summaries`, which gives a series network a long past in a few tokens."""
