name: iforest
trees: 100
tree_samples: 256
scaling: none
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
