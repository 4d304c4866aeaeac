name: dinov2
size: 224  # images are scaled to this square
blocks: [3, 8]  # for patch_knn: an early one for texture and a late one for shape, counting from 0
weights: null  # a local file, in place of the Hugging Face hub
precision: auto  # bfloat16 on a CPU that has it, else float32
cache: true
