"""One-class support vector machine."""

import torch
from torch import Tensor

from anodetect.config.schema import Fraction, Positive, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train, in_chunks


class OCSVMConfig(Schema):
    nu: Fraction
    sharpness: Positive
    most: Several
    scaling: Scaling


class OCSVM(Detector):
    """A Gaussian-kernel boundary around the training samples (Schölkopf et al. 2001), fitted by scikit-learn.

    The score is minus the logarithm of the kernel mean. It ranks as the decision function does, but does not flatten
    far from the data. Fitting takes quadratic time, so it sees `most` samples.
    """

    config: OCSVMConfig
    support: Tensor
    log_weight: Tensor
    gamma: Tensor
    is_steady = True

    def build(self) -> None:
        for name in ("support", "log_weight", "gamma"):
            self.register_buffer(name, torch.zeros(0))

    def learn(self, z: Tensor, train: Train) -> None:
        from sklearn.svm import OneClassSVM

        z = z.flatten(1).double()
        self.gamma = self.config.sharpness / z.var(0, correction=0).sum().clamp(min=1e-20)
        svm = OneClassSVM(nu=self.config.nu, gamma=float(self.gamma)).fit(z.cpu().numpy())
        self.support, self.log_weight = (
            z.new_tensor(svm.support_vectors_),
            z.new_tensor(svm.dual_coef_[0]).log().log_softmax(0),
        )

    def score(self, z: Tensor) -> Tensor:
        def minus_log_kernel_sum(chunk: Tensor) -> Tensor:
            return -(self.log_weight - self.gamma * torch.cdist(chunk, self.support).square()).logsumexp(1)

        return in_chunks(minus_log_kernel_sum, z.flatten(1).double())
