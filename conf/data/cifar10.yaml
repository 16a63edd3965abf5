# Tiny photographs of ten objects (Krizhevsky 2009): 50,000 to train on and 10,000 to test on.
name: cifar10
