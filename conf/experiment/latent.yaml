# @package _global_
# Figures 1 to 4 of Vilhes (2024), for the two digits that it discusses.
tsne: true

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: annex/vae,annex/deep_svdd
      setting: one_vs_all,all_vs_one
      digit: 0,7
