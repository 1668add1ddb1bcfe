"""The arithmetic of regridding: where cells lie, how they overlap, and the weights that carry values between them."""
