# Handwritten digits (LeCun, Cortes and Burges 1998): 60,000 to train on and 10,000 to test on.
name: mnist
