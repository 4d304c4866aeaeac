"""Convolutional variational autoencoder."""

from anodetect.detectors.vae import VAE


class CVAE(VAE):
    """The `VAE` with a strided convolution for each of `channels` before its dense layers, mirrored in the decoder.

    As in Vilhes (2024), the C stands for convolutional, not conditional. It takes images only.
    """
