name: deep_svdd
score: default  # plain: the squared distance to the centre
objective: one_class  # or soft_boundary
nu: 0.1  # the share outside the soft boundary
channels: [16, 32]
hidden: [128]  # of the decoder that pretrains it, and of the network itself on tables
latent: 128
pretraining: 0.3  # the share of the steps spent as an autoencoder
steps: 1200
epochs: 7
batch_size: 64
lr: 0.001
weight_decay: 0.0001
scaling: standard
takes: anything
default_features: {grey: raw, colour: raw, photo: raw, table: raw}
