# @package _global_
# Figure 3 of the poster, which the NL-Invs run leaves in figure.png.
defaults:
  - override /data: toy

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: poster/mahalanobis,poster/nl_invs
