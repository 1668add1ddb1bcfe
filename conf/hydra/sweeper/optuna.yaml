# @package _global_
# Searches for the settings with the best validation score. It needs `pip install 'hybridcast[search]'`.
hydra:
  mode: MULTIRUN
  sweeper:
    _target_: hydra_plugins.hybridcast_plugins.Search
    n_trials: 20
    n_jobs: 1
    n_startup_trials: 8
    spaces:
      vit:
        optimizer.lr: tag(log, interval(1e-3, 2e-2))
        optimizer.weight_decay: tag(log, interval(1e-2, 1.0))
        model.width: choice(64, 128, 192)
        model.depth: range(2, 9, 2)
      unet:
        optimizer.lr: tag(log, interval(1e-3, 2e-2))
        optimizer.weight_decay: tag(log, interval(1e-2, 1.0))
        model.width: choice(48, 64, 96, 128)
        model.depth: range(1, 5)
      encoder: &small_transformer
        optimizer.lr: tag(log, interval(3e-4, 2e-2))
        optimizer.weight_decay: tag(log, interval(1e-2, 1.0))
        model.width: choice(32, 64, 128)
        model.depth: range(1, 5)
        model.dropout: interval(0.0, 0.4)
      seq2seq: *small_transformer
      vit_scalar: *small_transformer
      lstm:
        optimizer.lr: tag(log, interval(3e-4, 2e-2))
        optimizer.weight_decay: tag(log, interval(1e-2, 1.0))
        model.width: choice(32, 64, 128, 256)
        model.dropout: interval(0.0, 0.5)
      hybrid:
        optimizer.lr: tag(log, interval(3e-4, 2e-2))
        physics.lr: tag(log, interval(1e-2, 2e-1))
        model.network.width: choice(16, 32, 64)
        model.network.depth: range(1, 4)
