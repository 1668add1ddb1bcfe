"""The simple forecasts that a model is scored beside. Every module here is searched for them.

To add one, write a file with a subclass of `base.WindowBaseline` or, for images and text, of `base.SampleBaseline`:

    class Zero(WindowBaseline):
        name = "zero"
        description = "expects nothing at all"
        order = 70

        def predict(self, batch: Batch) -> Prediction:
            samples, steps = batch.coordinates.valid_times.shape
            return Prediction(torch.zeros(samples, steps, len(self.info.roles.targets), *self.info.domain.shape))

It is scored beside every model unless it overrides `suits`, and is drawn in its `colour`. Where it gives NaN, the
climatology is scored in its place.

`self.info` holds all that the checkpoint knows of training. `self.store` is the data being scored, which may be other
files with other sites, and may lack some or all of the training period. So a baseline that reads training values from
it must check in `suits` that it covers the training split of `model.info.segments`.
"""
