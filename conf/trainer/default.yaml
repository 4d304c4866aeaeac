accelerator: auto  # a CUDA GPU if there is one; or cpu, gpu
jobs_per_gpu: 8  # in a sweep; these models are too small to fill one
