"""What `hybridcast inspect` finds in the files, and how to train on them. Maps and series need no torch."""
