# Any other argument of Lightning's Trainer can be given too.
accelerator: auto  # a CUDA GPU if there is one; or cpu, gpu
devices: 1  # or one GPU by its number: [2]
max_steps: null  # with neither of the two, the model's own steps and epochs decide
max_epochs: null
jobs_per_gpu: 8  # in a sweep; these models are too small to fill one
