"""The simple forecasts that a model is scored beside. Every module here is searched for them.

To add one, write a file with a subclass of `base.WindowBaseline` or, for images and text, of `base.SampleBaseline`:

    class Zero(WindowBaseline):
        name = "zero"
        description = "expects nothing at all"
        order = 70

        def predict(self, batch: Batch) -> Prediction:
            samples, steps = batch.coordinates.valid_times.shape
            return Prediction(torch.zeros(samples, steps, len(self.info.roles.targets), *self.info.domain.shape))
"""
