"""What a trained model relies on: importance by permutation, attention, and a hybrid's parameters."""
