defaults:
  - mnist
  - _self_

source: fashion_mnist
classes: [t_shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, bag, ankle_boot]
