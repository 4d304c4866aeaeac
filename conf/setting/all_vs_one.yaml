# @package _global_
setting: all_vs_one
