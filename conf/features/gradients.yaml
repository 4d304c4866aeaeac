name: gradients
size: 28  # images are scaled to this grey square
directions: 16
cells: 9  # along each side
components: 128
align: true  # centre and deskew each image first
tone: 0.02
