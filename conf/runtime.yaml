# A job's folder is Hydra's output directory. The job writes its own config.yaml there.
hydra:
  run:
    dir: ""  # out, unless it is set
  output_subdir: null
  job:
    chdir: false
