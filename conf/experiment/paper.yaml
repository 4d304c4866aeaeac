# @package _global_
# Vilhes (2024): its five models, and the poster's, in both settings for every digit.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: f_anogan,cvae,drocc,nl_invs,vae,deep_svdd
      setting: one_vs_all,all_vs_one
      digit: range(10)
