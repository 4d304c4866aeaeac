name: local_knn
k: 2
region: 5
most: 20000  # samples in the memory bank
scaling: robust
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
