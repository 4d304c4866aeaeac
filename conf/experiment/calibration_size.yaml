# @package _global_
# The paper's central claim, from one training: the rate narrows around alpha as the calibration set grows.
calibration:
  share: 0.5  # a large pool to draw the calibration sets from
  sizes: [19, 39, 99, 199, 499]  # one below a multiple of 20, at which the mean rate is exactly 5%
