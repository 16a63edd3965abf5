# @package _global_
reduce: null
