# Lightning's TensorBoardLogger; any other of its arguments takes a plus. It needs hybridcast[tensorboard].
kind: tensorboard
save_dir: null  # null is the run's folder
