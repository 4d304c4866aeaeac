defaults:
  - mnist
  - _self_

source: mnist_sample
