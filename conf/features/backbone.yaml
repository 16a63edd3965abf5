_target_: torchfeat.Backbone
name: resnet18
layers: [layer2, layer3]
weights: DEFAULT  # downloaded once by torchvision; or the path of a state_dict
