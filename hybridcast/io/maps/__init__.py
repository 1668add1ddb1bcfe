"""Maps: gridded files in any layout, to one tidy Dataset and back."""
