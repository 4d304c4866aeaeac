# @package _global_
# Table 1 of the poster.
defaults:
  - override /data: cifar10
  - override /features: resnet18

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: poster/iforest,poster/knn_2,poster/knn_20,poster/lof_2,poster/lof_20,poster/mahalanobis,poster/nl_invs
      digit: range(10)
