defaults:
  - /model/vae@_here_
  - _self_

label: vae_2d
latent: 2
score: plain
