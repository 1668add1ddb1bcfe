"""The data of gap-filling: records with a row for every step, artificial gaps, and the windows around a gap."""
