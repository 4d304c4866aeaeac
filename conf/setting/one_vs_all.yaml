# @package _global_
setting: one_vs_all
