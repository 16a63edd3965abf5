"""The Hydra configs, which are installed as `torchfeat.conf`."""
