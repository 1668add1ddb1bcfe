app_name: hybridcast explain
header: ""
footer: ""
template: |
  hybridcast explain checkpoint=RUN [data.path=FILES] [key=value ...]

  Shows what a trained model relies on. It writes tables and figures of how much the error grows when each input is
  shuffled, of the attention of each layer and head, and of a hybrid model's parameters.

    checkpoint=RUN           a run's folder, or its model.ckpt
    data.path=FILES          explain the model on all of these files. By default the test split of training is used
    output=FOLDER            where to write. By default it is a new folder in explanations/
    'at=[52.5,13.4]'         on maps, the latitude and longitude whose attention is shown. By default it is the middle
    windows=N                the number of samples to use. By default it is as many as take a few seconds

  Other data.* keys say how to read the files where that differs from training, such as data.source or data.sites.
  A model that uses code of your own needs trust_checkpoint=true.
