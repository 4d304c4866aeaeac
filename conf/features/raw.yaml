name: raw
size: 64  # larger images are scaled down to this
