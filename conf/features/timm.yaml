# features=NAME is short for features=timm features.name=NAME.
name: resnet50.a1_in1k
size: null  # that of the network's own training
blocks: [-3, -2]  # for patch_knn: the two before the last
weights: null  # a local file, in place of the Hugging Face hub
precision: auto  # bfloat16 on a CPU that has it, else float32
cache: true
