"""CapsNet (Sabour, Frosst and Hinton, 2017): dynamic routing, for images and speech."""

from models.capsnet._layers import PrimaryCapsules, RoutedCapsules, margin_loss
from models.capsnet._routing import lengths, route, squash
from models.capsnet._task import CapsNetConfig

__all__ = [
    "CapsNetConfig",
    "PrimaryCapsules",
    "RoutedCapsules",
    "lengths",
    "margin_loss",
    "route",
    "squash",
]
