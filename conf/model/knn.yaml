name: knn
k: 1
most: 50000  # samples in the memory bank
scaling: standard
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
