name: patch_knn
most: 12000  # patches in the memory bank
most_images: 400  # that they are drawn from; more would add time but no patches
components: 384
search_components: 64
k: 10
ridge: 0.1
blur: 0.5  # in patches
takes: patches
default_features:
  grey: {name: dinov2, size: 112}
  colour: {name: dinov2, size: 112}
  photo: dinov2
