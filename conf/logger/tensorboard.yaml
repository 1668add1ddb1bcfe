# The curves and scores also go to TensorBoard. It needs `pip install 'hybridcast[tensorboard]'`.
kind: tensorboard
#: The folder for TensorBoard's files. `null` is the run's folder.
save_dir: null
