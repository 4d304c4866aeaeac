# @package _global_
# What anomalies among the training samples cost. The report draws both rates against their share.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: auto,vae
      data.contamination: 0.0,0.01,0.02,0.05,0.1,0.2
