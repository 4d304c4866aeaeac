name: centroid
scaling: standard
takes: anything
default_features: {grey: gradients, table: raw}
