name: vae
score: default  # plain: the squared reconstruction error
hidden: [256, 128]
latent: 10
activation: gelu
kl_weight: 1.0
steps: 1500
epochs: 25
batch_size: 128
lr: 0.01
weight_decay: 0.1
scaling: standard
takes: anything
default_features: {grey: raw, colour: raw, photo: raw, table: raw}
