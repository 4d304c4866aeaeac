name: mahalanobis
shrinkage: 0.01
scaling: standard
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
