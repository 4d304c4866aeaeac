name: f_anogan
score: default  # plain: image error plus discriminator-feature error
channels: [16, 16]
hidden: [256, 128]  # of the encoder
latent: 32
feature_weight: 0.3
encoder_share: 0.4  # of the steps
steps: 2400
epochs: 25
batch_size: 64
lr: 0.0015
weight_decay: 0.0
takes: pixels
default_features: {grey: raw, colour: raw, photo: raw}
