"""The parts of the manual that are generated. `python -m scripts.reference` writes them all."""
