name: grids  # for inspector: the patches of resnet18 and of dinov2
lamp: null  # a colour channel that is off by up to this share is scaled to its usual mean; 0.4, or 0 for temperatures
weights: null  # a folder with resnet18.safetensors and dinov2.safetensors, in place of the Hugging Face hub
precision: auto  # bfloat16 on a CPU that has it, else float32
