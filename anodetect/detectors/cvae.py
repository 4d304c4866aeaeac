"""Convolutional variational autoencoder."""

from anodetect.detectors.vae import VAE


class CVAE(VAE):
    """The `VAE` with a strided convolution for each of `channels` before its dense layers, mirrored in the decoder.

    As in Vilhes (2024), the C stands for convolutional, not conditional. It takes images only.

    It departs from that paper as the `VAE` does, and in its network. The convolutions have 8 and 16 channels in place
    of 64 and 128, with batch normalisation, and two dense layers lie between them and the latent. The
    decoder ends in a sub-pixel convolution.
    """
