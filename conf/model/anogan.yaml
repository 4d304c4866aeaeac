name: anogan
channels: [16, 16]
discriminator: null  # the widths of a dense one; null mirrors the generator
latent: 32
gradient_penalty: 0.0
momentum: 0.5  # of Adam
feature_weight: 0.3
search_steps: 15
search_rate: 0.3
steps: 1400
epochs: 25
batch_size: 64
lr: 0.0015
weight_decay: 0.0
takes: pixels
default_features: {grey: raw, colour: raw, photo: raw}
