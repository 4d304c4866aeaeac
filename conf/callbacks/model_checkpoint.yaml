model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: null  # checkpoints/ in the run's folder
  monitor: null  # val/loss makes the best checkpoint the run's model
  save_last: true
