# @package _global_
normalize: null
