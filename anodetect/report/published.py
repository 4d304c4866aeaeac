"""The AUROC that the two papers report, to print beside ours."""

from anodetect.config.rules import GOLDSTEIN

CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
DIGITS = [str(digit) for digit in range(10)]

# Vilhes (2024), sections 3.4.1 and 3.5.1, in thousandths.
_ONE_VS_ALL = {
    "vae": [995, 999, 927, 951, 961, 967, 989, 969, 897, 970],
    "cvae": [995, 1000, 930, 943, 946, 954, 994, 962, 891, 974],
    "deep_svdd": [989, 995, 913, 866, 931, 879, 975, 949, 917, 958],
    "drocc": [944, 927, 772, 558, 823, 568, 849, 911, 881, 814],
    "f_anogan": [967, 999, 834, 880, 865, 856, 933, 897, 861, 920],
}
_ALL_VS_ONE = {
    "vae": [955, 386, 962, 916, 911, 945, 946, 664, 938, 729],
    "cvae": [977, 209, 967, 968, 940, 969, 945, 791, 966, 742],
    "deep_svdd": [678, 909, 702, 579, 672, 565, 570, 663, 419, 460],
    "drocc": [824, 908, 669, 740, 425, 567, 662, 531, 431, 333],
    "f_anogan": [823, 359, 966, 870, 858, 899, 914, 676, 907, 597],
}
# Doorenbos, Sznitman and Márquez-Neila, tables 1 and 2.
_CIFAR = {
    "IF": [845, 944, 715, 726, 871, 672, 855, 814, 876, 935],
    "kNN (k=2)": [865, 956, 738, 752, 873, 776, 894, 846, 897, 942],
    "kNN (k=20)": [848, 955, 705, 733, 861, 760, 877, 835, 890, 943],
    "LOF (k=2)": [817, 930, 766, 783, 804, 763, 826, 831, 892, 916],
    "LOF (k=20)": [877, 957, 797, 798, 880, 785, 906, 836, 921, 950],
    "Mahalanobis": [907, 964, 799, 814, 917, 854, 923, 895, 930, 960],
    "NL-Invs": [913, 966, 805, 813, 920, 860, 926, 903, 926, 961],
}
_TABLES = {
    "IF": [553, 794, 1000, 402, 597, 969, 570, 966, 997, 954],
    "kNN (k=2)": [762, 719, 1000, 767, 941, 999, 990, 971, 999, 1000],
    "kNN (k=20)": [665, 645, 1000, 484, 889, 1000, 980, 982, 999, 1000],
    "LOF (k=2)": [755, 733, 960, 921, 912, 996, 1000, 913, 991, 972],
    "LOF (k=20)": [752, 669, 1000, 481, 912, 997, 1000, 969, 999, 985],
    "Mahalanobis": [570, 660, 1000, 459, 846, 991, 580, 941, 997, 948],
    "NL-Invs": [555, 848, 1000, 660, 902, 991, 1000, 945, 999, 1000],
}
_PUBLISHED = {
    ("mnist", "one_vs_all"): (DIGITS, _ONE_VS_ALL),
    ("mnist", "all_vs_one"): (DIGITS, _ALL_VS_ONE),
    ("cifar10", "one_vs_all"): (CIFAR_CLASSES, _CIFAR),
    ("classes", "one_vs_all"): (CIFAR_CLASSES, _CIFAR),
    ("goldstein", ""): (GOLDSTEIN, _TABLES),
}


def published(source: str, setting: str, method: str) -> dict[str, float]:
    """By class or table; empty where the papers have nothing."""
    cases, rows = _PUBLISHED.get((source, setting), ([], {}))
    return {case: value / 1000 for case, value in zip(cases, rows.get(method, []), strict=False)}
