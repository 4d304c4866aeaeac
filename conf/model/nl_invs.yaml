name: nl_invs
score: default  # plain: the poster's equation 2, without the 2-NN term
knn_weight: 20.0
variance_share: 0.02  # the poster's rule for K
invariants: null  # or K itself
couplings: 4
hidden: [64]
rotated: 64
steps: 1500
epochs: 300
batch_size: 128
lr: 0.01  # lowered in proportion beyond 64 features
weight_decay: 0.0
scaling: root
takes: anything
default_features: {grey: gradients, colour: resnet18, photo: resnet18, table: raw}
