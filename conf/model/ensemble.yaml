name: ensemble
members: [mixture, knn]  # names, or mappings such as {name: knn, k: 5}
share: 0.1  # of the training split, held out to put the members on one scale
most_held_out: 1000
