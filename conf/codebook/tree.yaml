_target_: torchfeat.VocabularyTree
branching: 16
depth: 3  # 16 ** 3 words
width: 4
measure: euclidean
max_samples: null
seed: ${seed}
