"""pix2pix (Isola, Zhu, Zhou and Efros, 2017): paired image-to-image translation."""

from models.pix2pix._task import Pix2PixConfig

__all__ = ["Pix2PixConfig"]
