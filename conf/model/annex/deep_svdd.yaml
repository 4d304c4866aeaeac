defaults:
  - /model/deep_svdd@_here_
  - _self_

label: deep_svdd_32d
latent: 32
score: plain
