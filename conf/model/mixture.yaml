name: mixture
clusters: 64
shrinkage: 0.3
refinements: 2
restarts: 3
most: 50000
scaling: standard
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
