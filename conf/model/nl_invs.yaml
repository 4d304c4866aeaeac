name: nl_invs
score: default  # plain: the poster's equation 2, without the 2-NN term
knn_weight: 20.0
variance_share: 0.25  # K is the number of smallest principal components that explain this much; the poster has 0.02
invariants: null  # or K itself
couplings: 4
hidden: [128, 128]
activation: gelu
rotated: 32  # the size of the blocks that a rotation turns
steps: 1000
epochs: 80  # lowered in proportion beyond 64 features, like lr
batch_size: 128
lr: 0.02
weight_decay: 0.0
scaling: root
takes: anything
default_features: {grey: gradients, colour: resnet18, photo: resnet18, table: raw}
