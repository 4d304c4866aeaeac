defaults:
  - mnist
  - _self_

source: cifar10
kind: colour
classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
