name: vae
score: default  # plain: the squared reconstruction error
hidden: [256, 128]
latent: 16
activation: gelu
kl_weight: 0.5
steps: 1500
epochs: 15
batch_size: 128
lr: 0.01
weight_decay: 0.1
scaling: standard
takes: anything
default_features: {grey: raw, colour: raw, photo: raw, table: raw}
