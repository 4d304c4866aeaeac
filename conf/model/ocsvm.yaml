name: ocsvm
nu: 0.1
sharpness: 2.0  # the kernel's gamma times the total variance
most: 5000
scaling: standard
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
