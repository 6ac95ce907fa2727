"""The version that a run's files carry."""

VERSION = 1
