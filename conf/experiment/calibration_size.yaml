# @package _global_
# The paper's central claim, from one training: the rate narrows around alpha as the calibration set grows.
defaults:
  - override /model: vae
  - override /setting: all_vs_one

calibration:
  share: 0.4  # a large pool to draw the calibration sets from
  most: 30000
  sizes: [19, 39, 99, 199, 499, 999, 1999, 4999]  # one below a multiple of 20, at which the mean rate is exactly 5%
