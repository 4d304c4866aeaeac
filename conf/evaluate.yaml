defaults:
  - _self_
  - runtime
  - logger: none
  - trainer: default
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a run folder or a saved model
input: null  # a folder, an image or a table; by default the run's own test split
alpha: null  # by default, the four are as in training
confidence: null
fdr: null
threshold: null
out: null  # a new folder under outputs/
report: true  # draw report.html
data:
  sheet: null  # of an input with several tables
model:
  _target_: null  # the class, if the model is of your own

hydra:
  job:
    name: evaluate
  help:
    template: |
      Score new data, or a run's test split again, with a trained model.

        python evaluate.py run=runs/parts input=today out=runs/today alpha=0.1

      Installed, the command is anodetect-evaluate. Change any of these keys with key=value.

      $CONFIG
