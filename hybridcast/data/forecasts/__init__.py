"""The archive of `data.forecasts` on a run's sites and steps, and what each window may see of it."""
