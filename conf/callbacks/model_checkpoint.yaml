model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: null  # checkpoints/ in the run's folder
  monitor: null  # val/loss keeps the best one in place of the latest
  save_last: true
