name: auto  # the model's own default for the kind of data
