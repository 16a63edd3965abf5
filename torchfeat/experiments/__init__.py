"""The `torchfeat` program: Hydra configs in, models and figures out."""
