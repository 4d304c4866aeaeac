source: folder
kind: null  # follows from the images
path: null  # normal images, or the MVTec layout
size: 224  # photos are scaled to this square
exclude: null  # files, subfolders or patterns to leave out
group: null  # a regular expression for the object in each file name, subfolder, or none; by default copies are found
stratum: null  # subfolder, or predicted
development: false  # true tests on a third of the test split only, for tuning
contamination: null  # the share of anomalies to mix into the training split
