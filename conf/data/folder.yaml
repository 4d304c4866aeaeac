source: folder
kind: null  # follows from the images
path: null  # normal images, or the MVTec layout
size: 416  # photos are seen in their own proportions, with the area of this square
smallest_defect: null  # its width in a photo's own pixels; photos are then seen large enough for it, in tiles
region: null  # the part of a photo that counts: [left,top,right,bottom], or a mask file that is white there
exclude: null  # files, subfolders or patterns to leave out
group: null  # a regular expression for the object in each file name, subfolder, or none; by default copies are found
stratum: null  # subfolder, or predicted
development: false  # true tests on a third of the test split only, for tuning
contamination: null  # the share of anomalies to mix into the training split
