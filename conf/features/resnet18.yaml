name: resnet18
size: 128  # images are scaled to this square
blocks: [2, 3]  # for patch_knn: the second and third stage
weights: null  # a local file, in place of the Hugging Face hub
precision: auto  # bfloat16 on a CPU that has it, else float32
cache: true
