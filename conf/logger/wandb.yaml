name: wandb
project: anodetect
entity: null
share_data: false  # true also sends your paths, column names and class names, and the command line
