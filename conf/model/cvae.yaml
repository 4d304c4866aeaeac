name: cvae
score: default  # plain: the squared reconstruction error
channels: [8, 16]
hidden: [256, 128]
latent: 10
activation: gelu
batch_norm: true
kl_weight: 1.0
steps: 2000
epochs: 25
batch_size: 128
lr: 0.008
weight_decay: 0.2
takes: pixels
default_features: {grey: raw, colour: raw, photo: raw}
