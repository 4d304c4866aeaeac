name: cvae
score: default  # plain: the squared reconstruction error
channels: [8, 16]
hidden: [128]
latent: 16
activation: gelu
kl_weight: 0.5
steps: 2500
epochs: 25
batch_size: 64
lr: 0.01
weight_decay: 0.1
takes: pixels
default_features: {grey: raw, colour: raw, photo: raw}
