from torchfeat.core.fusion import fusion
from torchfeat.descriptors.sift import DenseSIFT
