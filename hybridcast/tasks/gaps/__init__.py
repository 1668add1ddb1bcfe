"""Gap-filling: first guesses from both sides of a gap, the network that weighs them, and the errors that remain."""
