# What to use for each kind of data. Small images are at most 64 pixels a side.
name: auto
grey: {name: ensemble, members: [mixture, {name: knn, k: 3}]}
colour: {name: mahalanobis, shrinkage: 1.0}
photo: inspector
table: blend
log: surprise
network: patch_knn  # for photos with one network as features
pixels: knn  # for images with features=raw
