name: inspector
most: 5000  # patches in each network's memory bank; more for photos that are tiled
most_images: 400  # that it learns from
search_components: 128
k: 6
ridge: 0.1
layout_cells: 7  # along each side of a square photo
layout_ridge: 0.015
takes: grids
default_features: {photo: grids}
