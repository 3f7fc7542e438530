"""The kinds of trainable network. `--help` imports this module, so it must not import PyTorch."""

from enum import StrEnum


class NetworkKind(StrEnum):
    SR = "sr"
    TRUST = "trust"
    OOD = "ood"
    ENHANCE = "enhance"
    UNCAPSTSR = "uncapstsr"
    CLASSIFIER = "classifier"
