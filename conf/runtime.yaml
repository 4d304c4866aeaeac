# Jobs write their own folders, so Hydra writes nothing.
hydra:
  run:
    dir: .
  output_subdir: null
  job:
    chdir: false
