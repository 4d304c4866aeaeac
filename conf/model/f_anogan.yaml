name: f_anogan
score: default  # plain: image error plus discriminator-feature error
channels: [16, 16]
discriminator: [256, 128]  # its dense layers; null mirrors the generator
hidden: [256, 128]  # of the encoder
latent: 24
gradient_penalty: 1.0
momentum: 0.0  # of Adam, for the generator and the discriminator
feature_weight: 0.5
encoder_share: 0.35  # of the steps
steps: 3000
epochs: 25
batch_size: 64
lr: 0.002
weight_decay: 0.0
takes: pixels
default_features: {grey: raw, colour: raw, photo: raw}
