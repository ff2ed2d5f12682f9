"""Kernels and fitted maps, and their use on a user's rows or as a layer of a network."""
