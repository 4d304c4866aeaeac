name: blend
k: 10
ridge: 0.1  # of the hull
most: 20000  # samples in the memory bank
forest_weight: 3.0
relation_weight: 1.0
tail_weight: 0.375
scaling: tempered
takes: anything
default_features: {grey: gradients, colour: dinov2, photo: dinov2, table: raw}
