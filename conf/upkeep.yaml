# The keys of `train.py recalibrate=RUN` and `train.py update=RUN`. All others are those of the old run.
defaults:
  - _self_
  - runtime
  - logger: none
  - trainer: default

recalibrate: null  # a run folder or a saved model, to calibrate on data.path alone
update: null  # or one that is to learn data.path as normal too
alpha: null  # by default, the four are as in the old run
confidence: null
fdr: null
threshold: null
out: null  # a new folder under outputs/
report: true
data:
  path: null  # the fresh normal samples
  group: null  # by default as in the old run
  exclude: null  # files, or rows such as row:17
  sheet: null
model:
  _target_: null  # the class, if the model is of your own
