defaults:
  - _self_
  - runtime
  - model: auto
  - features: auto
  - data: mnist
  - setting: one_vs_all
  - logger: wandb
  - trainer: default
  - callbacks: none
  - experiment: null
  - override hydra/launcher: joblib
  - override hydra/sweeper: grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

digit: 0  # the class, by name or index, that `setting` singles out; or several, as [1,7]
alpha: 0.05
confidence: null
fdr: null
threshold: null  # a score above the calibrated one, below which nothing is flagged
seed: 0
out: null  # a new folder under outputs/
report: true  # draw report.html, and the figures for W&B
tsne: false  # keep a t-SNE map of the embeddings for the report, at a few seconds a run
ckpt_path: null  # a checkpoint of callbacks=model_checkpoint to go on from, or last
objective: auroc  # the metric that a job returns to a sweeper such as Optuna

calibration:
  method: auto  # split, or cross: every sample trains and calibrates. auto crosses small sets
  share: 0.2  # of the normal samples, or more if the guarantee needs it
  most: 20000  # beyond this, more samples hardly narrow the range of the rate
  sizes: null  # a list of smaller ones, for which the report shows how the rate scatters

validation:
  share: 0.05  # of the training split
  most: 256

hydra:
  job:
    name: train
  sweep:
    dir: ""  # out, unless it is set
    subdir: ${job_name:}
  help:
    template: |
      Fit an anomaly detector on normal data, calibrate it, and test it.

        python train.py data=folder data.path=good_photos out=runs/parts
        python train.py data=table data.path=normal_rows.csv alpha=0.01
        python train.py recalibrate=runs/parts data.path=fresh_photos out=runs/parts2
        python train.py update=runs/parts data.path=false_alarms out=runs/parts2
        python train.py -m model=vae,drocc setting=all_vs_one 'digit=range(10)'

      Installed, the command is anodetect-train. Choose from these groups with group=option:

      $APP_CONFIG_GROUPS
      Change any of these keys with key=value. Add model=NAME or data=NAME to --help to see theirs.

      $CONFIG
