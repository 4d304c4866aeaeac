digit: 0
alpha: 0.05
confidence: null
fdr: null
seed: 0
out: run
calibration:
  share: 0.2
  most: 20000
model:
  name: auto
  grey:
    name: ensemble
    members:
    - mixture
    - knn
  colour:
    name: mahalanobis
    shrinkage: 1.0
  photo: patch_knn
  table:
    name: ensemble
    members:
    - hull
    - local_knn
  pixels: knn
features:
  name: auto
data:
  source: toy
  kind: table
  samples: 80
  test_samples: 10
  degrees: 180
  noise: 0.005
setting: one_vs_all
logger:
  name: none
trainer:
  accelerator: auto
  jobs_per_gpu: 8
record:
  format: 1
  content: null
  versions:
    anodetect: 0.1.0
    torch: 2.14.1
    torchvision: 0.29.1
    lightning: 2.6.6
    torchmetrics: 1.9.0
    timm: 1.0.32
    scikit-learn: 1.9.1
    numpy: 2.4.6
    hydra-core: 1.3.8
