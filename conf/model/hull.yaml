name: hull
k: 10
ridge: 0.1
most: 20000  # samples in the memory bank
scaling: standard
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
