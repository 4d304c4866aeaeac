name: drocc
score: default  # plain is the same: the classifier's logit
channels: []
hidden: [128, 64]
radius: 0.8  # the paper's r, in root mean square distances of the training samples from their mean
gamma: 2.0  # the annulus ends at gamma times the radius
adversarial_weight: 1.0  # the paper's lambda
ascent_steps: 3
ascent_rate: 0.7  # in radii
smoothing: 2  # pixels to each side, of the noise that the ascent starts from
steps: 800
epochs: 40
batch_size: 64
lr: 0.002
weight_decay: 0.0
scaling: standard
takes: anything
default_features: {grey: raw, colour: raw, photo: raw, table: raw}
