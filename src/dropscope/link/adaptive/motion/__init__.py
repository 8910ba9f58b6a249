"""Estimates of the motion between two frames, from coarse to fine.

`shift` and `density_flow` need no links. `state` holds each object's best link, and `local_flow` fits a flow to the
links of its neighbours. These estimates guide the proposals and are inputs of the networks.
"""
