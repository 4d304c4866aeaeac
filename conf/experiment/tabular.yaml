# @package _global_
# Table 2 of the poster.
defaults:
  - override /data: goldstein

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: poster/iforest,poster/knn_2,poster/knn_20,poster/lof_2,poster/lof_20,poster/mahalanobis,poster/nl_invs
      data.name: aloi,annthyroid,breast-cancer,speech,letter,pen-global,pen-local,satellite,shuttle,kdd99
