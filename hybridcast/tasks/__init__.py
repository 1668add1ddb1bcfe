"""LightningModules: scaling, rollout, loss and optimiser around a network."""
